# The names are those of Cluster Autoscaler's chart. An unknown name is refused, and a value of that chart that has no
# effect here gets a warning. docs/chart.md lists those.

image:
  # No image is published: build one as deploy/README.md says, push it, and name it here.
  repository: tideline
  # The chart's appVersion when empty.
  tag: ""
  # For example sha256:0123... It decides the image, whatever the tag is.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# aws, clusterapi or externalgrpc.
cloudProvider: aws

# Which groups to scale. On AWS, set autoDiscovery.clusterName, autoscalingGroups, or both.
autoDiscovery:
  clusterName: ""
  # With Cluster API, the namespace of the cluster's objects, and labels that a group must have: [{team: web}]
  namespace: ""
  labels: []
  # On AWS, a group must carry all of these tags. Each is KEY or KEY=VALUE, and is rendered as a template.
  tags:
    - k8s.io/cluster-autoscaler/enabled
    - k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}
# For example: [{name: workers, minSize: 1, maxSize: 10}]
autoscalingGroups: []

# Needed unless EKS injects the region or the pod can reach instance metadata.
awsRegion: ""
# Static keys, which the chart puts in a Secret. Prefer an IAM role: see rbac.serviceAccount.annotations.
awsAccessKeyID: ""
awsSecretAccessKey: ""
# A Secret of your own with the keys AwsAccessKeyId and AwsSecretAccessKey. It is used in place of the two values above,
# which must then be set to any text.
secretKeyRefNameOverride: ""
# The path of a file that you mount, for --cloud-config. The provider externalgrpc needs it.
cloudConfigPath: ""

# How the workload cluster, and then the management cluster, is reached: incluster-incluster, incluster-kubeconfig,
# kubeconfig-incluster, kubeconfig-kubeconfig or single-kubeconfig. docs/cluster-api.md describes them.
clusterAPIMode: incluster-incluster
# A Secret with a kubeconfig under the key "value", as Cluster API makes one. It is mounted to give the next path.
clusterAPIKubeconfigSecret: ""
clusterAPIWorkloadKubeconfigPath: /etc/kubernetes/value
# The management cluster's kubeconfig, which you mount.
clusterAPICloudConfigPath: /etc/kubernetes/mgmt-kubeconfig
# With kubeconfig-incluster, where the Lease and the ConfigMaps are in the workload cluster. kube-system when empty.
clusterAPIConfigMapsNamespace: ""

# Flags, as in docs/configuration.md. The chart grants the RBAC that they need, here and in customArgs.
# A key is cut at its first underscore, so that a flag can be repeated:
#   expander: priority,least-waste
#   startup-taint_1: example.com/booting
#   startup-taint_2: example.com/warming
extraArgs: {}
# Arguments that are passed on as they are.
customArgs: []

# The priority ConfigMap's content, as a map or as text. Rendered when the expander includes priority:
#   50: [spot]
#   10: [.*]
expanderPriorities: {}
priorityConfigMapAnnotations: {}

rbac:
  create: true
  # When false, the chart creates no ClusterRole, and an administrator must grant Tideline one.
  clusterScoped: true
  # Added to the ClusterRole, or to the Role if there is none.
  additionalRules: []
  # On the roles and their bindings. Rendered as templates, as are those of the ServiceAccount.
  annotations: {}
  serviceAccount:
    create: true
    # The release's full name when empty.
    name: ""
    # For example: {eks.amazonaws.com/role-arn: "arn:aws:iam::ACCOUNT:role/ROLE"}
    annotations: {}
    automountServiceAccountToken: true

# One replica acts, and any others stand by for its Lease. A standby watches the cluster, so it needs as much memory.
replicaCount: 1
updateStrategy: {}
revisionHistoryLimit: 10
deployment:
  annotations: {}
  # Labels that replace the chart's own selector. The pods get them too.
  selector: {}
# Give minAvailable or maxUnavailable; null for no budget.
podDisruptionBudget:
  maxUnavailable: 1
  annotations: {}
  # The Deployment's selector when empty.
  selector: {}

# 5,000 nodes and 150,000 pods take 84 MiB (docs/performance.md). The limit is far above that, because an autoscaler
# that is killed cannot add nodes, and because `kubectl exec ... doctor` counts against it too.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi
# A VerticalPodAutoscaler for the Deployment.
vpa:
  enabled: false
  updateMode: Auto
  recommender: default
  # For example: {maxAllowed: {memory: 2Gi}}
  containerPolicy: {}

priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints: []
hostNetwork: false
dnsPolicy: ClusterFirst
dnsConfig: {}
initContainers: []
podAnnotations: {}
podLabels: {}

securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Environment variables: NAME to a value, and NAME to {name, key} of a ConfigMap or a Secret.
extraEnv: {}
extraEnvConfigMaps: {}
extraEnvSecrets: {}
# The name of a ConfigMap or a Secret whose every key becomes a variable.
envFromConfigMap: ""
envFromSecret: ""
extraVolumes: []
extraVolumeMounts: []
# Secrets to mount: a volume's name to {name, mountPath, items}.
extraVolumeSecrets: {}
# Further manifests, each as a map or as text, and each rendered as a template.
extraObjects: []

# Serves /metrics and /health-check.
service:
  create: true
  type: ClusterIP
  portName: http
  servicePort: 8085
  annotations: {}
  labels: {}
  # The Deployment's selector when empty.
  selector: {}
  clusterIP: ""
  externalIPs: []
  loadBalancerIP: ""
  loadBalancerSourceRanges: []

# For the Prometheus Operator. Needs service.create.
serviceMonitor:
  enabled: false
  # The release's namespace when empty.
  namespace: ""
  # The labels by which your Prometheus selects ServiceMonitors.
  selector: {}
  annotations: {}
  interval: 10s
  path: /metrics
  # Lists, rendered as templates. To label the metrics with their cluster: [{targetLabel: cluster, replacement: NAME}]
  relabelings:
  metricRelabelings:

# Alerts, for the Prometheus Operator.
prometheusRule:
  enabled: false
  # The release's namespace when empty.
  namespace: ""
  # The labels by which your Prometheus selects PrometheusRules.
  additionalLabels: {}
  # Prometheus' own evaluation interval when empty.
  interval: ""
  # Tideline's own alerts, from files/alerts.yaml; the names of those to leave out; and labels to add to each.
  defaultRules: true
  disabledAlerts: []
  alertLabels: {}
  # Your own rules, rendered as templates.
  rules: []

# files/dashboard.json in a ConfigMap, for the sidecar of Grafana's chart.
grafanaDashboard:
  enabled: false
  # The release's namespace when empty.
  namespace: ""
  # The labels that the sidecar looks for. {grafana_dashboard: "1"} when empty.
  labels: {}
  annotations: {}

# `helm test` makes a pod that fits no existing node, and passes once Tideline has added a node for it.
tests:
  enabled: true
  # Any image with python3, version 3.10 or later.
  image: public.ecr.aws/docker/library/python:3.13-alpine
  # Keep it below the --timeout of helm test, which is five minutes by default.
  timeoutSeconds: 270
  # These are for the pending pod. The namespace is the release's when empty.
  namespace: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

nameOverride: ""
fullnameOverride: ""
# On every object.
additionalLabels: {}
