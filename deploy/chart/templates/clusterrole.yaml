{{- if and .Values.rbac.create (include "tideline.isClusterScoped" .) (include "tideline.clusterRules" .) -}}
{{- $names := dict "name" (include "tideline.fullname" .) "account" (include "tideline.serviceAccountName" .) -}}
{{ include "tideline.grant" (merge (dict "root" . "rules" (include "tideline.clusterRules" .)) $names) }}
{{- end }}
