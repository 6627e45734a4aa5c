# One scale-up and one scale-down, which docs/decisions.md works through.
#   tideline simulate examples/scale-up-and-down.yaml
version: 1
duration: 30m

groups:
  - {name: small, instanceType: m5.xlarge, min: 1, max: 10}
  - {name: large, instanceType: m5.4xlarge, max: 10}

workloads:
  - kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 2
      template:
        spec:
          containers:
            - name: web
              resources:
                requests: {cpu: 1, memory: 2Gi}
  - kind: Deployment
    metadata: {name: worker}
    spec:
      replicas: 1
      template:
        spec:
          containers:
            - name: worker
              resources:
                requests: {cpu: 1, memory: 2Gi}

timeline:
  - {at: 1m, scale: {web: 3, worker: 5}}
  - {at: 10m, scale: {worker: 0}}
