# The name and default of each value of Cluster Autoscaler's chart, as of August 2026.
additionalLabels: {}
affinity: {}
autoDiscovery:
  clusterName: null
  labels: []
  namespace: null
  roles:
  - worker
  tags:
  - k8s.io/cluster-autoscaler/enabled
  - k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}
autoscalingGroups: []
autoscalingGroupsnamePrefix: []
awsAccessKeyID: ''
awsRegion: ''
awsSecretAccessKey: ''
azureClientID: ''
azureClientSecret: ''
azureEnableForceDelete: false
azureEnableVMSSEtag: false
azureResourceGroup: ''
azureSubscriptionID: ''
azureTenantID: ''
azureUseManagedIdentityExtension: false
azureUseWorkloadIdentityExtension: false
azureUserAssignedIdentityID: ''
azureVMType: vmss
civoApiKey: ''
civoApiUrl: https://api.civo.com
civoClusterID: ''
civoRegion: ''
cloudConfigPath: ''
cloudProvider: aws
clusterAPICloudConfigPath: /etc/kubernetes/mgmt-kubeconfig
clusterAPIConfigMapsNamespace: ''
clusterAPIKubeconfigSecret: ''
clusterAPIMode: incluster-incluster
clusterAPIWorkloadKubeconfigPath: /etc/kubernetes/value
containerSecurityContext: {}
customArgs: []
deployment:
  annotations: {}
  selector: {}
dnsConfig: {}
dnsPolicy: ClusterFirst
envFromConfigMap: ''
envFromSecret: ''
expanderPriorities: {}
extraArgs:
  logtostderr: true
  stderrthreshold: info
  v: 4
extraEnv: {}
extraEnvConfigMaps: {}
extraEnvSecrets: {}
extraObjects: []
extraVolumeMounts: []
extraVolumeSecrets: {}
extraVolumes: []
fullnameOverride: ''
hostNetwork: false
image:
  pullPolicy: IfNotPresent
  pullSecrets: []
  repository: registry.k8s.io/autoscaling/cluster-autoscaler
  tag: v1.35.0
initContainers: []
kubeTargetVersionOverride: ''
kwokConfigMapName: kwok-provider-config
magnumCABundlePath: /etc/kubernetes/ca-bundle.crt
magnumClusterName: ''
nameOverride: ''
nodeSelector: {}
podAnnotations: {}
podDisruptionBudget:
  annotations: {}
  maxUnavailable: 1
  selector: {}
podLabels: {}
priorityClassName: system-cluster-critical
priorityConfigMapAnnotations: {}
prometheusRule:
  additionalLabels: {}
  enabled: false
  interval: null
  namespace: monitoring
  rules: []
rbac:
  additionalRules: []
  annotations: {}
  clusterScoped: true
  create: true
  pspEnabled: false
  serviceAccount:
    annotations: {}
    automountServiceAccountToken: true
    create: true
    name: ''
replicaCount: 1
resources: {}
revisionHistoryLimit: 10
secretKeyRefNameOverride: ''
securityContext: {}
service:
  annotations: {}
  clusterIP: ''
  create: true
  externalIPs: []
  labels: {}
  loadBalancerIP: ''
  loadBalancerSourceRanges: []
  portName: http
  selector: {}
  servicePort: 8085
  type: ClusterIP
serviceMonitor:
  annotations: {}
  enabled: false
  interval: 10s
  metricRelabelings: {}
  namespace: monitoring
  path: /metrics
  relabelings: {}
  selector:
    release: prometheus-operator
tolerations: []
topologySpreadConstraints: []
updateStrategy: {}
vpa:
  containerPolicy: {}
  enabled: false
  recommender: default
  updateMode: Auto
