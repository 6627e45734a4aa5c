# Sets each value that Cluster Autoscaler's chart uses on AWS, and Tideline's own. A test looks for every word that
# starts with "mark-" in the objects, and another installs them on a real API server.
additionalLabels: {team: mark-team}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: mark-affinity, operator: Exists}]}}
autoDiscovery: {clusterName: mark-cluster, tags: ["mark-tag={{ .Values.autoDiscovery.clusterName }}"]}
autoscalingGroups: [{name: mark-group, minSize: 0, maxSize: 1000000}]
awsAccessKeyID: unused
awsSecretAccessKey: unused
secretKeyRefNameOverride: mark-keys
awsRegion: "mark-region-{{ .Release.Name }}"
cloudConfigPath: /mark-cloud-config
cloudProvider: aws
containerSecurityContext: {seLinuxOptions: {type: mark-container-context}}
customArgs: [--status-taint, mark-custom-argument]
deployment: {annotations: {a: mark-deployment}, selector: {app.kubernetes.io/name: mark-selector}}
dnsConfig: {searches: [mark-search.example]}
dnsPolicy: Default
envFromConfigMap: mark-env-map
envFromSecret: mark-env-secret
expanderPriorities: {10: [mark-pattern]}
priorityConfigMapAnnotations: {a: mark-priorities}
extraArgs: {logtostderr: true, stderrthreshold: mark-threshold, v: 4, expander: priority}
extraEnv: {PLAIN: 'mark-env "quoted": $(POD_NAMESPACE)'}
extraEnvConfigMaps: {FROM_MAP: {name: mark-map, key: mark-map-key}}
extraEnvSecrets: {FROM_SECRET: {key: mark-secret-key}}
extraObjects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: "mark-object-{{ .Release.Name }}"}}
  - |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: mark-text-{{ .Release.Name }}
extraVolumeMounts: [{name: scratch, mountPath: /mark-mount}]
extraVolumes: [{name: scratch, configMap: {name: mark-volume}}]
extraVolumeSecrets:
  certificates: {name: mark-volume-secret, mountPath: /mark-secret-mount, items: [{key: a, path: mark-item}]}
fullnameOverride: mark-fullname
nameOverride: mark-name
hostNetwork: true
image:
  repository: registry.example/mark-image
  tag: mark-image-tag
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  pullPolicy: Always
  pullSecrets: [mark-pull-secret]
initContainers: [{name: mark-init, image: registry.example/init}]
nodeSelector: {pool: mark-pool}
podAnnotations: {a: mark-pod-annotation}
podLabels: {tier: mark-tier}
podDisruptionBudget: {annotations: {a: mark-budget}, selector: {tier: mark-tier}, maxUnavailable: 2}
priorityClassName: mark-priority-class
prometheusRule:
  enabled: true
  namespace: default
  additionalLabels: {release: mark-rule-label}
  interval: 45s
  disabledAlerts: [TidelineGroupAtMaximum]
  alertLabels: {route: mark-route}
  rules: [{alert: "mark-alert-{{ .Release.Name }}", expr: vector(1)}]
grafanaDashboard: {enabled: true, namespace: default, labels: {mark-dashboard: "1"}, annotations: {a: mark-folder}}
rbac:
  create: true
  clusterScoped: true
  annotations: {a: "mark-role-{{ .Release.Name }}"}
  additionalRules: [{apiGroups: [mark-api], resources: [things], verbs: [get]}]
  serviceAccount:
    create: true
    name: mark-account
    annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::1:role/mark-arn-{{ .Release.Name }}"}
    automountServiceAccountToken: false
replicaCount: 2
resources: {limits: {cpu: 100m, memory: 300Mi}}
revisionHistoryLimit: 3
securityContext: {seLinuxOptions: {type: mark-pod-context}}
service:
  create: true
  type: LoadBalancer
  annotations: {a: mark-service}
  labels: {a: mark-service-label}
  selector: {team: mark-team}
  clusterIP: 10.100.0.77
  externalIPs: [192.0.2.1]
  loadBalancerIP: 192.0.2.2
  loadBalancerSourceRanges: [192.0.2.0/24]
  portName: mark-port
  servicePort: 9000
serviceMonitor:
  enabled: true
  namespace: default
  interval: 20s
  path: /mark-path
  selector: {release: mark-monitor-label}
  annotations: {a: mark-monitor}
  relabelings: [{targetLabel: cluster, replacement: "mark-relabel-{{ .Release.Name }}"}]
  metricRelabelings: [{action: labeldrop, regex: mark-drop}]
tests: {image: mark-test-image, nodeSelector: {pool: mark-test-pool}, tolerations: [{key: mark-test-taint, operator: Exists}]}
tolerations: [{key: mark-taint, operator: Exists}]
topologySpreadConstraints: [{maxSkew: 1, topologyKey: mark-topology, whenUnsatisfiable: ScheduleAnyway}]
updateStrategy: {type: Recreate}
vpa: {enabled: true, updateMode: Initial, recommender: mark-recommender, containerPolicy: {maxAllowed: {memory: 2Gi}}}
