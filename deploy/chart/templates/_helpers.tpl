{{- define "tideline.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "tideline.fullname" -}}
{{- $name := include "tideline.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "tideline.selector" -}}
app.kubernetes.io/name: {{ include "tideline.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The labels of an object. Takes the root context and the object's further labels. */}}
{{- define "tideline.labels" -}}
{{- $root := index . 0 }}
{{- $labels := include "tideline.selector" $root | fromYaml }}
{{- $release := dict "app.kubernetes.io/managed-by" $root.Release.Service "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- merge $labels (index . 1 | default dict) ($root.Values.additionalLabels | default dict) $release | toYaml }}
{{- end }}

{{/* An object's metadata. Takes a dict of root and, optionally, name, namespace, labels and annotations. */}}
{{- define "tideline.metadata" -}}
metadata:
  name: {{ .name | default (include "tideline.fullname" .root) | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "tideline.labels" (list .root .labels) | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "tideline.serviceAccountName" -}}
{{- $account := .Values.rbac.serviceAccount }}
{{- $account.name | default ($account.create | ternary (include "tideline.fullname" .) "default") }}
{{- end }}

{{/* A value as text. Helm reads every number as a float, and would print a million as 1e+06. */}}
{{- define "tideline.text" -}}
{{ kindIs "float64" . | ternary (toJson .) (toString .) }}
{{- end }}

{{/* The container's arguments, as a JSON list. */}}
{{- define "tideline.args" -}}
{{- $args := list (printf "--namespace=%s" .Release.Namespace) }}
{{- if .Values.autoDiscovery.clusterName }}
  {{- $args = append $args (printf "--node-group-auto-discovery=asg:tag=%s" (tpl (join "," .Values.autoDiscovery.tags) .)) }}
{{- end }}
{{- range .Values.autoscalingGroups }}
  {{- $args = append $args (printf "--nodes=%s:%s:%v" (include "tideline.text" .minSize) (include "tideline.text" .maxSize) .name) }}
{{- end }}
{{- with .Values.cloudConfigPath }}
  {{- $args = append $args (printf "--cloud-config=%s" .) }}
{{- end }}
{{- range $key, $value := .Values.extraArgs }}
  {{- $flag := printf "--%s" (splitList "_" $key | first) }}
  {{- if not (kindIs "invalid" $value) }}
    {{- $flag = printf "%s=%s" $flag (include "tideline.text" $value) }}
  {{- end }}
  {{- $args = append $args $flag }}
{{- end }}
{{- concat $args (.Values.customArgs | default list) | toJson }}
{{- end }}

{{/* The last value that the arguments give a flag, so that RBAC and ports follow them. Takes the root and the name. */}}
{{- define "tideline.flag" -}}
{{- $flag := printf "--%s" (index . 1) }}
{{- $value := "" }}
{{- $previous := "" }}
{{- range include "tideline.args" (index . 0) | fromJsonArray }}
  {{- $parts := splitn "=" 2 . }}
  {{- if eq (replace "_" "-" $previous) $flag }}
    {{- $value = . }}
  {{- else if eq (replace "_" "-" $parts._0) $flag }}
    {{- $value = $parts._1 | default "" }}
  {{- end }}
  {{- $previous = . }}
{{- end }}
{{- $value }}
{{- end }}

{{/* Where the Lease and the ConfigMaps are. */}}
{{- define "tideline.home" -}}
{{ include "tideline.flag" (list . "namespace") }}
{{- end }}

{{- define "tideline.lease" -}}
{{- $oldName := include "tideline.flag" (list . "lease-resource-name") }}
{{- include "tideline.flag" (list . "leader-elect-resource-name") | default $oldName | default "cluster-autoscaler" }}
{{- end }}

{{- define "tideline.statusConfigMap" -}}
{{ include "tideline.flag" (list . "status-config-map-name") | default "cluster-autoscaler-status" }}
{{- end }}
