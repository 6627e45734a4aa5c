{{/* The container's variables. Each name appears once, and the user's own definition of a name wins. */}}
{{- define "tideline.env" -}}
{{- $values := .Values }}
{{- $own := merge dict ($values.extraEnv | default dict) ($values.extraEnvConfigMaps | default dict) ($values.extraEnvSecrets | default dict) }}
{{- /* Cluster Autoscaler's chart defines these two, so arguments and later variables may refer to them. */}}
{{- range $name, $field := dict "POD_NAMESPACE" "metadata.namespace" "SERVICE_ACCOUNT" "spec.serviceAccountName" }}
{{- if not (hasKey $own $name) }}
- name: {{ $name }}
  valueFrom:
    fieldRef: {fieldPath: {{ $field }}}
{{- end }}
{{- end }}
{{- $region := tpl ($values.awsRegion | default "") . }}
{{- if and (include "tideline.isOnAws" .) $region (not (hasKey $own "AWS_REGION")) }}
- name: AWS_REGION
  value: {{ quote $region }}
{{- end }}
{{- if and $values.secretKeyRefNameOverride (include "tideline.hasKeys" .) }}
{{- range $name, $key := dict "AWS_ACCESS_KEY_ID" "AwsAccessKeyId" "AWS_SECRET_ACCESS_KEY" "AwsSecretAccessKey" }}
{{- if not (hasKey $own $name) }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: {name: {{ quote $values.secretKeyRefNameOverride }}, key: {{ $key }}}
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $value := $values.extraEnv }}
- name: {{ quote $name }}
  value: {{ include "tideline.text" $value | quote }}
{{- end }}
{{- range $source, $variables := dict "configMapKeyRef" $values.extraEnvConfigMaps "secretKeyRef" $values.extraEnvSecrets }}
{{- range $name, $reference := $variables }}
- name: {{ quote $name }}
  valueFrom:
    {{ $source }}:
      name: {{ $reference.name | default (include "tideline.fullname" $) | quote }}
      key: {{ required (printf "the variable %s needs a key in its source" $name) $reference.key | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tideline.hasKeys" -}}
{{ if and (include "tideline.isOnAws" .) (or .Values.awsAccessKeyID .Values.awsSecretAccessKey) }}true{{ end }}
{{- end }}

{{/* Not empty if the chart keeps the AWS keys in a Secret of its own. */}}
{{- define "tideline.storesKeys" -}}
{{ if and (include "tideline.hasKeys" .) (not .Values.secretKeyRefNameOverride) }}true{{ end }}
{{- end }}

{{- define "tideline.envFrom" -}}
{{- with .Values.envFromConfigMap }}
- configMapRef: {name: {{ quote . }}}
{{- end }}
{{- with .Values.envFromSecret }}
- secretRef: {name: {{ quote . }}}
{{- end }}
{{- if include "tideline.storesKeys" . }}
- secretRef: {name: {{ include "tideline.fullname" . | quote }}}
{{- end }}
{{- end }}
