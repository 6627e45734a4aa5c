{{- $monitor := .Values.serviceMonitor }}
{{- if $monitor.enabled }}
{{- if not .Values.service.create }}
{{- fail "serviceMonitor.enabled needs service.create" }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "tideline.metadata" (dict "root" . "namespace" ($monitor.namespace | default .Release.Namespace) "labels" $monitor.selector "annotations" $monitor.annotations) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels: {{- include "tideline.selector" . | nindent 6 }}
  endpoints:
    - port: {{ quote .Values.service.portName }}
      {{- range $field, $value := pick $monitor "interval" "path" "relabelings" "metricRelabelings" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
