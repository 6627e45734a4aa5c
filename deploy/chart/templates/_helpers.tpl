{{- define "tideline.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "tideline.fullname" -}}
{{- $name := include "tideline.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* The test's pod can be pending only in the cluster that the chart is installed in. */}}
{{- define "tideline.hasTest" -}}
{{ if and (.Values.tests | default dict).enabled (not (include "tideline.scalesAnotherCluster" .)) }}true{{ end }}
{{- end }}

{{- define "tideline.testName" -}}
{{ include "tideline.fullname" . | trunc 50 | trimSuffix "-" }}-test
{{- end }}

{{- define "tideline.selector" -}}
app.kubernetes.io/name: {{ include "tideline.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The labels by which the Deployment, and by default the Service and the budget, select the pods. */}}
{{- define "tideline.podSelector" -}}
{{ with .Values.deployment.selector }}{{ toYaml . }}{{ else }}{{ include "tideline.selector" . }}{{ end }}
{{- end }}

{{- define "tideline.podLabels" -}}
{{- $labels := include "tideline.labels" (list . .Values.podLabels) | fromYaml }}
{{- merge (include "tideline.podSelector" . | fromYaml) $labels | toYaml }}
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
{{- $account.name | default (empty $account.create | ternary "default" (include "tideline.fullname" .)) }}
{{- end }}

{{/* A value as text. Helm reads every number as a float, and would print a million as 1e+06. */}}
{{- define "tideline.text" -}}
{{ kindIs "float64" . | ternary (toJson .) (toString .) }}
{{- end }}

{{/* A map as YAML, with each key and value rendered as a template. Takes the root and the map. */}}
{{- define "tideline.renderMap" -}}
{{- $root := index . 0 }}
{{- $rendered := dict }}
{{- range $key, $value := index . 1 }}
  {{- $_ := set $rendered (tpl $key $root) (tpl (include "tideline.text" $value) $root) }}
{{- end }}
{{- toYaml $rendered }}
{{- end }}

{{/* Those of a map's entries that are not empty, as YAML. */}}
{{- define "tideline.fields" -}}
{{- range $field, $value := . }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tideline.hasMinAvailable" -}}
{{ if not (kindIs "invalid" (.Values.podDisruptionBudget | default dict).minAvailable) }}true{{ end }}
{{- end }}
