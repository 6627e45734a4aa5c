{{- $service := .Values.service }}
{{- if $service.create -}}
apiVersion: v1
kind: Service
{{ include "tideline.metadata" (dict "root" . "namespace" .Release.Namespace "labels" $service.labels "annotations" $service.annotations) }}
spec:
  type: {{ $service.type }}
  selector: {{- include "tideline.selector" . | nindent 4 }}
  ports:
    - name: {{ quote $service.portName }}
      port: {{ $service.servicePort }}
      targetPort: http
{{- end }}
