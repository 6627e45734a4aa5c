{{/* Fails on values with which Tideline could not run. values.schema.json has already refused unknown names. */}}
{{- define "tideline.refuseBadValues" -}}
{{- with .Values.cloudProvider }}
  {{- if ne (toString .) "aws" }}
    {{- fail (printf "cloudProvider is %s, but Tideline runs only on AWS: set it to aws, or keep Cluster Autoscaler" (quote .)) }}
  {{- end }}
{{- end }}

{{- $kinds := .Files.Get "files/flags.yaml" | fromYaml }}
{{- range $key, $value := .Values.extraArgs }}
  {{- $name := splitList "_" $key | first }}
  {{- $kind := get $kinds $name }}
  {{- if not $kind }}
    {{- $fix := "Write a flag without its leading dashes, and put one that is newer than this chart in customArgs" }}
    {{- fail (printf "extraArgs has %q, which is not a flag; the nearest is %s. %s" $key (include "tideline.nearestFlag" (list $ $key)) $fix) }}
  {{- else if kindIs "invalid" $value }}
    {{- if and (eq $kind "value") (include "tideline.args" $ | fromJsonArray | has (printf "--%s" $name)) }}
      {{- fail (printf "extraArgs.%s needs a value: give it one, or remove it" $key) }}
    {{- end }}
  {{- else if and (eq $kind "switch") (not (include "tideline.truthOf" (toString $value))) }}
    {{- fail (printf "extraArgs.%s is %s: set it to true or false" $key (quote $value)) }}
  {{- end }}
{{- end }}

{{- if not (or (include "tideline.flag" (list . "nodes")) (include "tideline.flag" (list . "node-group-auto-discovery"))) }}
  {{- fail "there is no group to scale: set autoDiscovery.clusterName or autoscalingGroups" }}
{{- end }}

{{- with .Values.image.digest }}
  {{- if not (regexMatch "^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$" .) }}
    {{- fail (printf "image.digest is %q: write sha256: and then the 64 hexadecimal digits" .) }}
  {{- end }}
  {{- if contains "@" (include "tideline.imageWithTag" $) }}
    {{- fail "image.digest is set, and image.repository or image.tag holds a digest too: keep one of them" }}
  {{- end }}
{{- end }}

{{- if and .Values.serviceMonitor.enabled (not .Values.service.create) }}
  {{- fail "serviceMonitor.enabled needs service.create" }}
{{- end }}
{{- end }}
