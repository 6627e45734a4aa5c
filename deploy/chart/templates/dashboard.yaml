{{- $settings := .Values.grafanaDashboard | default dict }}
{{- if $settings.enabled -}}
{{- $name := printf "%s-dashboard" (include "tideline.fullname" .) -}}
{{- $labels := $settings.labels | default (dict "grafana_dashboard" "1") -}}
apiVersion: v1
kind: ConfigMap
{{ include "tideline.metadata" (dict "root" . "name" $name "namespace" ($settings.namespace | default .Release.Namespace) "labels" $labels "annotations" $settings.annotations) }}
data:
  tideline.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
