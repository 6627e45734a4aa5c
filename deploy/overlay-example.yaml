# For --overlay-file, or for kubectl apply with --enable-node-overlays. See docs/cost.md.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: savings-plan
spec:
  requirements:
    - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5]}
    - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
  priceAdjustment: "-28%"
  weight: 10
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: fractional-gpu
spec:
  requirements:
    - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g6f]}
  capacity:
    nvidia.com/gpu: "1"
