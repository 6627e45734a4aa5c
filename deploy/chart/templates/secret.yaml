{{- if include "tideline.storesKeys" . -}}
apiVersion: v1
kind: Secret
{{ include "tideline.metadata" (dict "root" . "namespace" .Release.Namespace) }}
data:
  AWS_ACCESS_KEY_ID: {{ required "awsSecretAccessKey needs awsAccessKeyID" .Values.awsAccessKeyID | b64enc | quote }}
  AWS_SECRET_ACCESS_KEY: {{ required "awsAccessKeyID needs awsSecretAccessKey" .Values.awsSecretAccessKey | b64enc | quote }}
{{- end }}
