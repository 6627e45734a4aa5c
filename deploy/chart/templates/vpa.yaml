{{- $vpa := .Values.vpa | default dict }}
{{- if $vpa.enabled -}}
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
{{ include "tideline.metadata" (dict "root" . "namespace" .Release.Namespace) }}
spec:
  targetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "tideline.fullname" . | quote }}
  updatePolicy:
    updateMode: {{ $vpa.updateMode | default "Auto" | quote }}
  recommenders:
    - name: {{ $vpa.recommender | default "default" | quote }}
  resourcePolicy:
    containerPolicies:
      - containerName: tideline
        {{- with $vpa.containerPolicy }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
