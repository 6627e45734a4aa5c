# A shop's traffic jumps tenfold, and Spot capacity runs out halfway through the rush.
#   tideline simulate examples/flash-sale.yaml
version: 1
duration: 1h

flags:
  - --expander=priority

groups:
  - name: spot
    instanceType: m5.2xlarge
    max: 20
    outages:
      - {from: 8m, until: 30m, cause: noCapacity}
  - name: on-demand
    instanceType: m5.2xlarge
    min: 1
    max: 20

workloads:
  - kind: Deployment
    metadata: {name: shop}
    spec:
      replicas: 6
      template:
        metadata:
          labels: {app: shop}
        spec:
          containers:
            - name: shop
              resources:
                requests: {cpu: 1, memory: 2Gi}
  - kind: PodDisruptionBudget
    metadata: {name: shop}
    spec:
      maxUnavailable: 25%
      selector:
        matchLabels: {app: shop}
  - kind: ConfigMap
    metadata: {name: cluster-autoscaler-priority-expander, namespace: kube-system}
    data:
      priorities: |
        20: [spot]
        10: [on-demand]

timeline:
  - {at: 5m, scale: {shop: 35}}
  - {at: 10m, scale: {shop: 60}}
  - {at: 35m, scale: {shop: 10}}
