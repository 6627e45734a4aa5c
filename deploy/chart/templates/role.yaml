{{- if .Values.rbac.create -}}
{{- $names := dict "name" (include "tideline.fullname" .) "account" (include "tideline.serviceAccountName" .) -}}
{{- $role := dict "root" . "namespace" (include "tideline.home" .) "rules" (include "tideline.homeRules" .) -}}
{{ include "tideline.grant" (merge $role $names) }}
{{- end }}
