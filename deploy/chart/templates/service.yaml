{{- $service := .Values.service }}
{{- if $service.create -}}
apiVersion: v1
kind: Service
{{ include "tideline.metadata" (dict "root" . "namespace" .Release.Namespace "labels" $service.labels "annotations" $service.annotations) }}
spec:
  {{- $passedOn := pick $service "type" "clusterIP" "externalIPs" "loadBalancerIP" "loadBalancerSourceRanges" }}
  {{- include "tideline.fields" $passedOn | trim | nindent 2 }}
  selector: {{- $service.selector | default (include "tideline.podSelector" . | fromYaml) | toYaml | nindent 4 }}
  ports:
    - name: {{ quote $service.portName }}
      port: {{ $service.servicePort }}
      targetPort: http
{{- end }}
