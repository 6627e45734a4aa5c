{{- if and .Values.rbac.create (include "tideline.namespaceRules" .) -}}
{{- $names := dict "name" (include "tideline.fullname" .) "account" (include "tideline.serviceAccountName" .) -}}
{{- $namespace := empty (include "tideline.scalesAnotherCluster" .) | ternary (include "tideline.home" .) .Release.Namespace -}}
{{- $role := dict "root" . "namespace" $namespace "rules" (include "tideline.namespaceRules" .) -}}
{{ include "tideline.grant" (merge $role $names) }}
{{- end }}
