# What the people on call need for `tideline status`, `history`, `pause`, `resume`, `drain`, `retry` and `reserve`. The
# roles are bound to nobody: docs/controls.md has the commands that bind them. If Tideline runs outside kube-system,
# change the namespace here.
#
# Whoever may update the ConfigMap of controls can stop all scaling, fill every group to its maximum, and have any
# managed node drained and terminated.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tideline-on-call
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [tideline-controls]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cluster-autoscaler]
    verbs: [get]
---
# `drain` looks up the node's instance.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tideline-on-call
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
---
# Kubernetes cannot limit a create by name, so the role has no such right, and the ConfigMap is made here. It has no
# data, so applying this file again keeps the entries.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tideline-controls
  namespace: kube-system
