# Permissions for the account of tideline.yaml. Keep the parts for the flags that you use; the chart grants them by
# itself. The definitions are Cluster Autoscaler's, and are not shipped here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tideline-capacity-apis
rules:
  # Requests and buffers alike.
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch]}
  # --enable-provisioning-requests
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [get, list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [update]}
  # --capacity-buffer-controller-enabled and --capacity-buffer-pod-injection-enabled
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [get, list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers/status], verbs: [update]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
  # --capacity-quotas-enabled
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacityquotas], verbs: [get, list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacityquotas/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tideline-capacity-apis
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tideline-capacity-apis}
subjects:
  - {kind: ServiceAccount, name: tideline, namespace: kube-system}
