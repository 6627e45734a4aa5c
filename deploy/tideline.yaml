# Tideline in kube-system. Before applying, set the image, replace YOUR-CLUSTER-NAME, and give the ServiceAccount an
# IAM role with iam-policy.json. The Lease and the ConfigMaps have Cluster Autoscaler's names on purpose.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tideline
  namespace: kube-system
  labels: {app.kubernetes.io/name: tideline}
  # For IAM roles for service accounts. EKS Pod Identity needs no annotation.
  # annotations:
  #   eks.amazonaws.com/role-arn: arn:aws:iam::ACCOUNT:role/ROLE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tideline
  labels: {app.kubernetes.io/name: tideline}
rules:
  # What decides where a pod fits and whether it may move.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  # Tainting and draining.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tideline
  labels: {app.kubernetes.io/name: tideline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tideline}
subjects:
  - {kind: ServiceAccount, name: tideline, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tideline
  namespace: kube-system
  labels: {app.kubernetes.io/name: tideline}
rules:
  # Kubernetes cannot limit a create by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-priority-expander, tideline-controls]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cluster-autoscaler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tideline
  namespace: kube-system
  labels: {app.kubernetes.io/name: tideline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tideline}
subjects:
  - {kind: ServiceAccount, name: tideline, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tideline
  namespace: kube-system
  labels: {app.kubernetes.io/name: tideline}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tideline}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tideline}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8085"
    spec:
      serviceAccountName: tideline
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tideline
          # No image is published: build one as README.md says, push it, and name it here.
          image: tideline:0.1.0
          args:
            - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/YOUR-CLUSTER-NAME
          # Needed unless EKS injects the region or the pod can reach instance metadata.
          # env:
          #   - {name: AWS_REGION, value: us-east-1}
          ports:
            - {name: http, containerPort: 8085}
          livenessProbe:
            httpGet: {path: /health-check, port: http}
            timeoutSeconds: 5
          # 5,000 nodes and 150,000 pods take 84 MiB (docs/performance.md). The limit is far above that, because an
          # autoscaler that is killed cannot add nodes.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Also tells Tideline that its own pod, though in kube-system, need not keep a node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tideline
  namespace: kube-system
  labels: {app.kubernetes.io/name: tideline}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tideline}
