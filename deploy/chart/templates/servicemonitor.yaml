{{- $monitor := .Values.serviceMonitor }}
{{- if $monitor.enabled -}}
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
      {{- with include "tideline.fields" (pick $monitor "interval" "path" "relabelings" "metricRelabelings") | trim }}
      {{- tpl . $ | nindent 6 }}
      {{- end }}
{{- end }}
