{{/* `helm upgrade --reuse-values` brings no new defaults, so a missing rbac.clusterScoped must mean true. */}}
{{- define "tideline.isClusterScoped" -}}
{{ if ne (toString .Values.rbac.clusterScoped) "false" }}true{{ end }}
{{- end }}

{{/*
A role and its binding: a Role if there is a namespace, and otherwise a ClusterRole. Takes a dict of root, name,
namespace, account, rules as YAML and, optionally, further annotations.
*/}}
{{- define "tideline.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $annotations := include "tideline.renderMap" (list .root .root.Values.rbac.annotations) | fromYaml }}
{{- $annotations = merge $annotations (.annotations | default dict) }}
{{- $metadata := include "tideline.metadata" (set (pick . "root" "name" "namespace") "annotations" $annotations) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules: {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote .name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote .account }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{/* The ClusterRole's rules. */}}
{{- define "tideline.clusterRules" -}}
{{- if not (include "tideline.scalesAnotherCluster" .) }}
{{- include "tideline.workloadRules" . }}
{{- end }}
{{- include "tideline.furtherRules" . }}
{{- end }}

{{/* The Role's rules. */}}
{{- define "tideline.namespaceRules" -}}
{{- if not (include "tideline.scalesAnotherCluster" .) }}
{{- include "tideline.homeRules" . }}
{{- end }}
{{- if not (include "tideline.isClusterScoped" .) }}
{{- include "tideline.furtherRules" . }}
{{- end }}
{{- end }}

{{/* These are in the ClusterRole, or in the Role if there is none. */}}
{{- define "tideline.furtherRules" -}}
{{- include "tideline.clusterApiRules" . }}
{{- with .Values.rbac.additionalRules }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* What the flags need in the whole of the cluster that is scaled. A dry run only reads. */}}
{{- define "tideline.workloadRules" -}}
{{- $acts := not (include "tideline.isOn" (list . "dry-run")) }}
{{- $overlays := include "tideline.isOn" (list . "enable-node-overlays") }}
{{- $requests := include "tideline.isOn" (list . "enable-provisioning-requests") }}
{{- $sizesBuffers := include "tideline.isOn" (list . "capacity-buffer-controller-enabled") }}
{{- $buffers := or $sizesBuffers (include "tideline.isOn" (list . "capacity-buffer-pod-injection-enabled")) }}
{{- $quotas := include "tideline.isOn" (list . "capacity-quotas-enabled") }}
{{- $devices := not (include "tideline.isOff" (list . "enable-dynamic-resource-allocation")) }}
- apiGroups: [""]
  resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [list, watch]
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
{{- if $acts }}
- {apiGroups: [""], resources: [nodes], verbs: [get, update]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}
{{- if include "tideline.isOn" (list . "surge-lone-replicas") }}
{{- if $acts }}
- {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [get, create, update, delete]}
{{- end }}
{{- end }}
{{- $modeSetsCosts := and (has (include "tideline.flag" (list . "cost-mode")) (list "gentle" "full")) (not (include "tideline.isOff" (list . "pod-deletion-cost"))) }}
{{- if and $acts (or $modeSetsCosts (include "tideline.isOn" (list . "pod-deletion-cost"))) }}
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
{{- end }}
{{- if $devices }}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceslices], verbs: [list, watch]}
{{- end }}
{{- $custom := dict "nodeoverlays" $overlays "provisioningrequests" $requests "capacitybuffers" $buffers "capacityquotas" $quotas }}
{{- range $resource, $isUsed := $custom }}
{{- if $isUsed }}
{{- $group := eq $resource "nodeoverlays" | ternary "karpenter.sh" "autoscaling.x-k8s.io" }}
- {apiGroups: [{{ $group }}], resources: [{{ $resource }}], verbs: [get, list, watch]}
{{- if $acts }}
- {apiGroups: [{{ $group }}], resources: [{{ $resource }}/status], verbs: [update]}
{{- end }}
{{- end }}
{{- end }}
{{- if or $requests $buffers }}
- {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
{{- if $devices }}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch]}
{{- end }}
{{- end }}
{{- if $sizesBuffers }}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments], verbs: [get]}
{{- end }}
{{- end }}

{{/* What Tideline needs in the namespace of its Lease and ConfigMaps. */}}
{{- define "tideline.homeRules" -}}
{{- $acts := not (include "tideline.isOn" (list . "dry-run")) }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "tideline.statusConfigMap" . | quote }}]
  verbs: [get{{ if $acts }}, update{{ end }}]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-autoscaler-priority-expander, tideline-controls]
  verbs: [list, watch]
{{- if $acts }}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "tideline.lease" . | quote }}]
  verbs: [get, update]
{{- end }}
{{- end }}
