# What --pod-deletion-cost needs, for the account of tideline.yaml. --cost-mode turns that flag on, and works without it
# until this is applied. The chart grants this when the flag is on.
#
# Whoever may patch a pod can also change its image. To limit that, replace the ClusterRoleBinding with a RoleBinding in
# each namespace whose Deployments scale in.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tideline-deletion-cost
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tideline-deletion-cost
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tideline-deletion-cost}
subjects:
  - {kind: ServiceAccount, name: tideline, namespace: kube-system}
