{{- define "tideline.env" -}}
{{- $region := empty .Values.awsRegion | ternary dict (dict "AWS_REGION" .Values.awsRegion) }}
{{- range $name, $value := merge dict (.Values.extraEnv | default dict) $region }}
- name: {{ quote $name }}
  value: {{ include "tideline.text" $value | quote }}
{{- end }}
{{- range $source, $variables := dict "configMapKeyRef" .Values.extraEnvConfigMaps "secretKeyRef" .Values.extraEnvSecrets }}
{{- range $name, $reference := $variables }}
- name: {{ quote $name }}
  valueFrom:
    {{ $source }}:
      name: {{ required (printf "the variable %s needs the name of its source" $name) $reference.name | quote }}
      key: {{ required (printf "the variable %s needs a key in its source" $name) $reference.key | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tideline.envFrom" -}}
{{- with .Values.envFromConfigMap }}
- configMapRef: {name: {{ quote . }}}
{{- end }}
{{- with .Values.envFromSecret }}
- secretRef: {name: {{ quote . }}}
{{- end }}
{{- if .Values.awsAccessKeyID }}
- secretRef: {name: {{ include "tideline.fullname" . | quote }}}
{{- end }}
{{- end }}
