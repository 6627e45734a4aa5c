{{- if .Values.rbac.create -}}
{{- $home := include "tideline.home" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "tideline.metadata" (dict "root" .) }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceslices], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, update]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- if hasKey .Values.extraArgs "enable-node-overlays" }}
  - {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [get, list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodeoverlays/status], verbs: [update]}
  {{- end }}
  {{- $requests := hasKey .Values.extraArgs "enable-provisioning-requests" }}
  {{- $sizes := hasKey .Values.extraArgs "capacity-buffer-controller-enabled" }}
  {{- $buffers := or $sizes (hasKey .Values.extraArgs "capacity-buffer-pod-injection-enabled") }}
  {{- $quotas := hasKey .Values.extraArgs "capacity-quotas-enabled" }}
  {{- range $resource, $used := dict "provisioningrequests" $requests "capacitybuffers" $buffers "capacityquotas" $quotas }}
  {{- if $used }}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [{{ $resource }}], verbs: [get, list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [{{ $resource }}/status], verbs: [update]}
  {{- end }}
  {{- end }}
  {{- if or $requests $buffers }}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch]}
  {{- end }}
  {{- if $sizes }}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  {{- end }}
  {{- with .Values.rbac.additionalRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "tideline.metadata" (dict "root" . "namespace" $home) }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "tideline.statusConfigMap" . | quote }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-priority-expander]
    verbs: [list, watch]
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "tideline.lease" . | quote }}]
    verbs: [get, update]
{{- range $role, $namespace := dict "ClusterRole" "" "Role" $home }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
{{ include "tideline.metadata" (dict "root" $ "namespace" $namespace) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ include "tideline.fullname" $ | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tideline.serviceAccountName" $ | quote }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
{{- end }}
