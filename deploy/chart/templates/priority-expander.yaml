{{- $priorities := .Values.expanderPriorities }}
{{- if and $priorities (include "tideline.usesExpander" (list . "priority")) (not (include "tideline.scalesAnotherCluster" .)) -}}
apiVersion: v1
kind: ConfigMap
{{ include "tideline.metadata" (dict "root" . "name" "cluster-autoscaler-priority-expander" "namespace" (include "tideline.home" .) "annotations" .Values.priorityConfigMapAnnotations) }}
data:
  priorities: |
    {{- if kindIs "string" $priorities }}
    {{- nindent 4 $priorities }}
    {{- else }}
    {{- /* Keys without quotes, which Cluster Autoscaler can read too after a rollback. */}}
    {{- range $priority, $patterns := $priorities }}
    {{ $priority }}: {{- toYaml $patterns | nindent 6 }}
    {{- end }}
    {{- end }}
{{- end }}
