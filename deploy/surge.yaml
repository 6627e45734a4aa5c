# What --surge-lone-replicas needs, for the account of tideline.yaml. The chart grants this when the flag is on.
#
# Whoever may create pods in a namespace can act as any ServiceAccount in it. To limit that, replace the
# ClusterRoleBinding with a RoleBinding in each namespace whose replicas are to be surged.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tideline-surge
rules:
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tideline-surge
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tideline-surge}
subjects:
  - {kind: ServiceAccount, name: tideline, namespace: kube-system}
