# A day of a shop on EKS, for `tideline cost` and `tideline advise`. Its traffic peaks in the afternoon.
version: 1
duration: 24h
groups:
  - {name: eks-general, eksNodeGroup: general, instanceType: m5.2xlarge, min: 3, max: 40, size: 9, diskGiB: 80,
     zones: [us-east-1a, us-east-1b, us-east-1c]}
  - {name: eks-data, eksNodeGroup: data, instanceType: r5.xlarge, min: 4, max: 8, diskGiB: 80,
     zones: [us-east-1a, us-east-1b], labels: {team: data}, taints: ['team=data:NoSchedule']}
workloads:
  - kind: DaemonSet
    metadata: {name: logs, namespace: kube-system}
    spec:
      template:
        spec:
          tolerations: [{operator: Exists}]
          containers: [{name: main, resources: {requests: {cpu: 200m, memory: 256Mi}}}]
  - kind: Deployment
    metadata: {name: web, namespace: shop}
    spec:
      replicas: 16
      template:
        metadata: {labels: {app: web, team: storefront}}
        spec: {containers: [{name: main, resources: {requests: {cpu: 1, memory: 2Gi}}}]}
  - kind: Deployment
    metadata: {name: search, namespace: shop}
    spec:
      replicas: 6
      template:
        metadata: {labels: {app: search, team: storefront}}
        spec: {containers: [{name: main, resources: {requests: {cpu: 2, memory: 6Gi}}}]}
  - kind: Deployment
    metadata: {name: checkout, namespace: payments}
    spec:
      replicas: 8
      template:
        metadata: {labels: {app: checkout, team: payments}}
        spec: {containers: [{name: main, resources: {requests: {cpu: 1500m, memory: 3Gi}}}]}
  - kind: Deployment
    metadata: {name: fraud, namespace: payments}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: fraud, team: payments}}
        spec:
          nodeSelector: {kubernetes.io/arch: amd64}
          containers: [{name: main, resources: {requests: {cpu: 2, memory: 4Gi}}}]
  - kind: StatefulSet
    metadata: {name: warehouse, namespace: data}
    spec:
      replicas: 2
      template:
        metadata: {labels: {app: warehouse, team: data}}
        spec:
          nodeSelector: {team: data}
          tolerations: [{key: team, value: data}]
          containers: [{name: main, resources: {requests: {cpu: 2, memory: 24Gi}}}]
timeline:
  - {at: 7h, scale: {web: 30, search: 9}}
  - {at: 10h, scale: {web: 48, checkout: 14}}
  - {at: 11h, restart: [web, checkout]}
  - {at: 14h, scale: {web: 64, search: 14, checkout: 20}}
  - {at: 18h, scale: {web: 40, search: 10, checkout: 12}}
  - {at: 21h, scale: {web: 16, search: 6, checkout: 8}}
