# A made-up cluster, as `kubectl get nodes,pods,pdb,pvc,pv -A -o yaml` prints one.
apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels:
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: node-1
      kubernetes.io/os: linux
      node.kubernetes.io/instance-type: m5.xlarge
      topology.kubernetes.io/zone: us-east-1a
    name: node-1
    resourceVersion: "1"
  spec:
    providerID: aws:///us-east-1a/i-01
  status:
    allocatable: {cpu: 3920m, ephemeral-storage: 18Gi, memory: 14800Mi, pods: "58"}
    capacity: {cpu: "4", ephemeral-storage: 20Gi, memory: 15800Mi, pods: "58"}
    conditions:
    - {lastTransitionTime: "2026-10-01T08:00:00Z", status: "True", type: Ready}
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels:
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: node-2
      kubernetes.io/os: linux
      node.kubernetes.io/instance-type: m5.xlarge
      topology.kubernetes.io/zone: us-east-1a
    name: node-2
    resourceVersion: "1"
  spec:
    providerID: aws:///us-east-1a/i-02
  status:
    allocatable: {cpu: 3920m, ephemeral-storage: 18Gi, memory: 14800Mi, pods: "58"}
    capacity: {cpu: "4", ephemeral-storage: 20Gi, memory: 15800Mi, pods: "58"}
    conditions:
    - {lastTransitionTime: "2026-10-01T08:00:00Z", status: "True", type: Ready}
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels:
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: node-3
      kubernetes.io/os: linux
      node.kubernetes.io/instance-type: m5.xlarge
      topology.kubernetes.io/zone: us-east-1a
    name: node-3
    resourceVersion: "1"
  spec:
    providerID: aws:///us-east-1a/i-03
  status:
    allocatable: {cpu: 3920m, ephemeral-storage: 18Gi, memory: 14800Mi, pods: "58"}
    capacity: {cpu: "4", ephemeral-storage: 20Gi, memory: 15800Mi, pods: "58"}
    conditions:
    - {lastTransitionTime: "2026-10-01T08:00:00Z", status: "True", type: Ready}
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels: {app: web}
    name: web-1
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: web}
    resourceVersion: "1"
  spec:
    containers:
    - name: main
      env:
      - {name: DATABASE_PASSWORD, value: not-a-real-password}
      resources:
        requests: {cpu: 3500m, memory: 4Gi}
    nodeName: node-1
  status:
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels: {app: cache}
    name: cache-1
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: cache}
    resourceVersion: "1"
  spec:
    containers:
    - name: main
      resources:
        requests: {cpu: 500m, memory: 2Gi}
    nodeName: node-2
  status:
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels: {app: export}
    name: export-1
    namespace: shop
    ownerReferences:
    - {apiVersion: batch/v1, controller: true, kind: Job, name: export}
    resourceVersion: "1"
  spec:
    containers:
    - name: main
      resources:
        requests: {cpu: 250m, memory: 1Gi}
    nodeName: node-2
  status:
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels: {app: search}
    name: search-1
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: search}
    resourceVersion: "1"
  spec:
    containers:
    - name: main
      resources:
        requests: {cpu: "6", memory: 8Gi}
  status:
    conditions:
    - {reason: Unschedulable, status: "False", type: PodScheduled}
    phase: Pending
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels: {app: db}
    name: db-0
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: StatefulSet, name: db}
    resourceVersion: "1"
  spec:
    containers:
    - name: main
      resources:
        requests: {cpu: "2", memory: 48Gi}
    volumes:
    - name: data
      persistentVolumeClaim: {claimName: data-db-0}
  status:
    conditions:
    - {reason: Unschedulable, status: "False", type: PodScheduled}
    phase: Pending
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: cache, namespace: shop, resourceVersion: "1"}
  spec:
    minAvailable: 1
    selector:
      matchLabels: {app: cache}
  status: {disruptionsAllowed: 0, expectedPods: 1}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    annotations: {pv.kubernetes.io/bind-completed: "yes"}
    name: data-db-0
    namespace: shop
  spec: {volumeName: pv-db}
  status: {phase: Bound}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: pv-db}
  spec:
    csi: {driver: ebs.csi.aws.com, volumeHandle: vol-01}
    nodeAffinity:
      required:
        nodeSelectorTerms:
        - matchExpressions:
          - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1b]}
  status: {phase: Bound}
kind: List
