# Cluster Autoscaler's Deployment after a default Helm install, cut down to the fields that `tideline doctor` reads.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cluster-autoscaler-aws-cluster-autoscaler
  namespace: kube-system
  uid: 5b1f6a0e-7c1d-4a58-9d0b-3e2f8c47a911
  annotations:
    meta.helm.sh/release-name: cluster-autoscaler
    meta.helm.sh/release-namespace: kube-system
  labels:
    helm.sh/chart: cluster-autoscaler-9.59.0
spec:
  template:
    spec:
      containers:
        - name: aws-cluster-autoscaler
          image: registry.k8s.io/autoscaling/cluster-autoscaler:v1.35.0
          command: [./cluster-autoscaler]
