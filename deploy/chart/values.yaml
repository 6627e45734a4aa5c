# The names are those of Cluster Autoscaler's chart. A top-level value that is not listed here is refused, not ignored.

image:
  # No image is published: build deploy/Dockerfile, push it, and name it here.
  repository: tideline
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Which groups to scale. Set autoDiscovery.clusterName, autoscalingGroups, or both.
autoDiscovery:
  clusterName: ""
  # A group must carry all of these tags. Each is KEY or KEY=VALUE, and is rendered as a template.
  tags:
    - k8s.io/cluster-autoscaler/enabled
    - k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}
# For example: [{name: workers, minSize: 1, maxSize: 10}]
autoscalingGroups: []

cloudProvider: aws
# Needed unless EKS injects the region or the pod can reach instance metadata.
awsRegion: ""
# Static keys, which the chart puts in a Secret. Prefer an IAM role: see rbac.serviceAccount.annotations.
awsAccessKeyID: ""
awsSecretAccessKey: ""
# The path of a file that you mount, for --cloud-config.
cloudConfigPath: ""

# Flags, as in docs/configuration.md. A key is cut at its first underscore, so that a flag can be repeated:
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
  # Added to the ClusterRole.
  additionalRules: []
  serviceAccount:
    create: true
    # The release's full name when empty.
    name: ""
    # For example: {eks.amazonaws.com/role-arn: "arn:aws:iam::ACCOUNT:role/ROLE"}
    annotations: {}
    automountServiceAccountToken: true

# One replica acts, and any others stand by for its Lease.
replicaCount: 1
updateStrategy: {}
revisionHistoryLimit: 10
deployment:
  annotations: {}
# Give minAvailable or maxUnavailable; null for no budget.
podDisruptionBudget:
  maxUnavailable: 1

# Enough for 5,000 nodes and 150,000 pods (docs/performance.md).
# No memory limit: use grows with the cluster, and an autoscaler that is killed for it cannot add nodes.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints: []
hostNetwork: false
dnsPolicy: ClusterFirst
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

# Serves /metrics and /health-check.
service:
  create: true
  type: ClusterIP
  portName: http
  servicePort: 8085
  annotations: {}
  labels: {}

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
  relabelings: []
  metricRelabelings: []

nameOverride: ""
fullnameOverride: ""
# On every object.
additionalLabels: {}
