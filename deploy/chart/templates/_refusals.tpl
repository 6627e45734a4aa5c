{{/* Fails on values with which Tideline could not run. values.schema.json has already refused unknown names. */}}
{{- define "tideline.refuseBadValues" -}}
{{- $provider := include "tideline.provider" . }}
{{- if not (has $provider (list "aws" "clusterapi" "externalgrpc")) }}
  {{- fail (printf "cloudProvider is %q: set it to aws, clusterapi or externalgrpc, or keep Cluster Autoscaler" $provider) }}
{{- end }}
{{- if ne (include "tideline.flag" (list . "cloud-provider") | default "aws") $provider }}
  {{- fail "the arguments name another --cloud-provider than cloudProvider does: set cloudProvider, which the RBAC follows" }}
{{- end }}
{{- $modes := list "incluster-incluster" "incluster-kubeconfig" "kubeconfig-incluster" "kubeconfig-kubeconfig" "single-kubeconfig" }}
{{- with include "tideline.clusterApiMode" . }}
  {{- if not (has . $modes) }}
    {{- fail (printf "clusterAPIMode is %q: set it to one of %s" . (join ", " $modes)) }}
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

{{- $discovery := include "tideline.flag" (list . "node-group-auto-discovery") }}
{{- if and (eq $provider "aws") (not $discovery) (not (include "tideline.flag" (list . "nodes"))) }}
  {{- fail "there is no group to scale: set autoDiscovery.clusterName or autoscalingGroups" }}
{{- else if and (eq $provider "clusterapi") (not $discovery) }}
  {{- fail "the groups of every cluster would be scaled: set autoDiscovery.clusterName and autoDiscovery.namespace" }}
{{- else if and (eq $provider "externalgrpc") (not (include "tideline.flag" (list . "cloud-config"))) }}
  {{- fail "cloudProvider externalgrpc needs a file with the server's address: mount one, and set cloudConfigPath" }}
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
