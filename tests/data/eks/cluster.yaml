# The made-up nodes and workloads of the groups beside this file.
kind: List
items:
- kind: Node
  metadata:
    name: ip-10-0-10-107.ec2.internal
    resourceVersion: "1"
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels:
      eks.amazonaws.com/nodegroup: system
      kubernetes.io/arch: amd64
      kubernetes.io/os: linux
      pool: system
      topology.kubernetes.io/zone: us-east-1a
  spec:
    providerID: aws:///us-east-1a/i-00000000000000001
    taints: [{key: CriticalAddonsOnly, value: "true", effect: NoSchedule}]
  status:
    allocatable: {cpu: 1930m, memory: 7000Mi, pods: "58"}
    conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-10-01T08:00:00Z"}]
- kind: Node
  metadata:
    name: ip-10-0-20-117.ec2.internal
    resourceVersion: "1"
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels:
      eks.amazonaws.com/nodegroup: general-on-demand-a
      kubernetes.io/arch: amd64
      kubernetes.io/os: linux
      pool: general
      topology.kubernetes.io/zone: us-east-1a
  spec:
    providerID: aws:///us-east-1a/i-00000000000000002
  status:
    allocatable: {cpu: 3920m, memory: 14800Mi, pods: "58"}
    conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-10-01T08:00:00Z"}]
- kind: Node
  metadata:
    name: ip-10-0-30-127.ec2.internal
    resourceVersion: "1"
    creationTimestamp: "2026-10-01T08:00:00Z"
    labels:
      eks.amazonaws.com/nodegroup: general-on-demand-a
      kubernetes.io/arch: amd64
      kubernetes.io/os: linux
      pool: general
      topology.kubernetes.io/zone: us-east-1a
  spec:
    providerID: aws:///us-east-1a/i-00000000000000003
  status:
    allocatable: {cpu: 3920m, memory: 14800Mi, pods: "58"}
    conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-10-01T08:00:00Z"}]
- kind: ReplicaSet
  metadata:
    name: checkout-7d9f8c6b5
    namespace: shop
    resourceVersion: "1"
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: checkout, controller: true}]
  spec: {replicas: 6}
  status: {replicas: 4, conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate}]}
- kind: Pod
  metadata:
    name: checkout-7d9f8c6b5-b4n7q
    namespace: shop
    resourceVersion: "1"
    labels: {pod-template-hash: 7d9f8c6b5}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: checkout-7d9f8c6b5, controller: true}]
  spec:
    containers: [{name: main, resources: {requests: {cpu: 3500m, memory: 6Gi}}}]
    nodeSelector: {pool: general, kubernetes.io/arch: amd64}
    nodeName: ip-10-0-20-117.ec2.internal
- kind: Pod
  metadata:
    name: checkout-7d9f8c6b5-k8s2d
    namespace: shop
    resourceVersion: "1"
    labels: {pod-template-hash: 7d9f8c6b5}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: checkout-7d9f8c6b5, controller: true}]
  spec:
    containers: [{name: main, resources: {requests: {cpu: 3500m, memory: 6Gi}}}]
    nodeSelector: {pool: general, kubernetes.io/arch: amd64}
  status: {conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}
- kind: Pod
  metadata:
    name: checkout-7d9f8c6b5-m5zrt
    namespace: shop
    resourceVersion: "1"
    labels: {pod-template-hash: 7d9f8c6b5}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: checkout-7d9f8c6b5, controller: true}]
  spec:
    containers: [{name: main, resources: {requests: {cpu: 3500m, memory: 6Gi}}}]
    nodeSelector: {pool: general, kubernetes.io/arch: amd64}
  status: {conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}
- kind: Pod
  metadata:
    name: checkout-7d9f8c6b5-x2k4p
    namespace: shop
    resourceVersion: "1"
    labels: {pod-template-hash: 7d9f8c6b5}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: checkout-7d9f8c6b5, controller: true}]
  spec:
    containers: [{name: main, resources: {requests: {cpu: 3500m, memory: 6Gi}}}]
    nodeSelector: {pool: general, kubernetes.io/arch: amd64}
  status: {conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}
- kind: ReplicaSet
  metadata:
    name: cart-5c6d7f8b9
    namespace: shop
    resourceVersion: "1"
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: cart, controller: true}]
  spec: {replicas: 2}
- kind: Pod
  metadata:
    name: cart-5c6d7f8b9-fh2wl
    namespace: shop
    resourceVersion: "1"
    labels: {app: cart, pod-template-hash: 5c6d7f8b9}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: cart-5c6d7f8b9, controller: true}]
  spec:
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
    nodeName: ip-10-0-30-127.ec2.internal
- kind: Pod
  metadata:
    name: cart-5c6d7f8b9-t9vjc
    namespace: shop
    resourceVersion: "1"
    labels: {app: cart, pod-template-hash: 5c6d7f8b9}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: cart-5c6d7f8b9, controller: true}]
  spec:
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
    nodeName: ip-10-0-30-127.ec2.internal
- kind: PodDisruptionBudget
  metadata: {name: cart, namespace: shop, resourceVersion: "1"}
  spec: {minAvailable: 2, selector: {matchLabels: {app: cart}}}
  status: {disruptionsAllowed: 0}
- kind: StatefulSet
  metadata:
    name: warehouse
    namespace: shop
    resourceVersion: "1"
  spec: {replicas: 3}
- kind: Pod
  metadata:
    name: warehouse-0
    namespace: shop
    resourceVersion: "1"
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: warehouse, controller: true}]
  spec:
    containers: [{name: main, resources: {requests: {cpu: "2", memory: 100Gi}}}]
  status: {conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}
- kind: Job
  metadata:
    name: nightly-report
    namespace: shop
    resourceVersion: "1"
  spec: {parallelism: 2, completions: 2}
  status: {succeeded: 2, conditions: [{type: Complete, status: "True"}]}
