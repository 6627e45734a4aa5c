{{- with .Values.podDisruptionBudget -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tideline.metadata" (dict "root" $ "namespace" $.Release.Namespace) }}
spec:
  {{- /* Helm merges the default maxUnavailable in, and Kubernetes refuses a budget with both. */}}
  {{- hasKey . "minAvailable" | ternary (omit . "maxUnavailable") . | toYaml | nindent 2 }}
  selector:
    matchLabels: {{- include "tideline.selector" $ | nindent 6 }}
{{- end }}
