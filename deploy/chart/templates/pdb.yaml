{{- with .Values.podDisruptionBudget -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tideline.metadata" (dict "root" $ "namespace" $.Release.Namespace "annotations" .annotations) }}
spec:
  {{- /* Helm merges the default maxUnavailable in, and Kubernetes refuses a budget with both. */}}
  {{- $bound := empty (include "tideline.hasMinAvailable" $) | ternary "maxUnavailable" "minAvailable" }}
  {{- with pick . $bound "unhealthyPodEvictionPolicy" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  selector:
    matchLabels: {{- .selector | default (include "tideline.podSelector" $ | fromYaml) | toYaml | nindent 6 }}
{{- end }}
