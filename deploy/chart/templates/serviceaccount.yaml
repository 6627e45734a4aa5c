{{- $account := .Values.rbac.serviceAccount }}
{{- if $account.create -}}
apiVersion: v1
kind: ServiceAccount
{{ include "tideline.metadata" (dict "root" . "name" (include "tideline.serviceAccountName" .) "namespace" .Release.Namespace "annotations" $account.annotations) }}
automountServiceAccountToken: {{ $account.automountServiceAccountToken }}
{{- end }}
