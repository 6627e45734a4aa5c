# An operator pauses scale-down for half an hour, and later drains a node. The node runs the only replica of `api`,
# whose budget would block the drain without --surge-lone-replicas.
version: 1
duration: 1h
flags: [--surge-lone-replicas]
groups:
  - {name: workers, instanceType: m5.xlarge, size: 2, max: 5}
workloads:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: api}
    spec:
      replicas: 1
      template:
        metadata:
          labels: {app: api}
          annotations: {tideline.io/start-time: 40s}
        spec:
          containers:
            - {name: api, resources: {requests: {cpu: 3, memory: 4Gi}}}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: api}
    spec: {minAvailable: 1, selector: {matchLabels: {app: api}}}
timeline:
  - at: 5m
    apply:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: tideline-controls}
        data:
          version: "1"
          release: "{pause: scale-down, until: 2030-01-01T00:35:00Z, reason: release}"
  - at: 50m
    apply:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: tideline-controls}
        data:
          version: "1"
          bad-disk: "{drain: workers-1, reason: slow disk}"
