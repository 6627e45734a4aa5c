{{- $account := .Values.rbac.serviceAccount }}
{{- if $account.create -}}
{{- $annotations := include "tideline.renderMap" (list . $account.annotations) | fromYaml -}}
apiVersion: v1
kind: ServiceAccount
{{ include "tideline.metadata" (dict "root" . "name" (include "tideline.serviceAccountName" .) "namespace" .Release.Namespace "annotations" $annotations) }}
automountServiceAccountToken: {{ $account.automountServiceAccountToken }}
{{- end }}
