{{/* The container's arguments, as a JSON list. */}}
{{- define "tideline.args" -}}
{{- $args := include "tideline.providerArgs" . | fromJsonArray }}
{{- range $key, $value := .Values.extraArgs }}
  {{- $name := splitList "_" $key | first }}
  {{- /* A null for one of the defaults of Cluster Autoscaler's chart was written to remove that default. */}}
  {{- if not (kindIs "invalid" $value) }}
    {{- $args = append $args (printf "--%s=%s" $name (include "tideline.text" $value)) }}
  {{- else if not (has $key (list "logtostderr" "stderrthreshold" "v")) }}
    {{- $args = append $args (printf "--%s" $name) }}
  {{- end }}
{{- end }}
{{- concat $args (.Values.customArgs | default list) | toJson }}
{{- end }}

{{/* Older versions of Cluster Autoscaler's chart have this default, and use it only on GCE. */}}
{{- define "tideline.hasGceConfig" -}}
{{ if eq (toString .Values.cloudConfigPath) "/etc/gce.conf" }}true{{ end }}
{{- end }}

{{/*
The last value of each flag, as a JSON map. The arguments are read as Tideline reads them, so that RBAC and ports
follow a flag however it is written.
*/}}
{{- define "tideline.flags" -}}
{{- $kinds := .Files.Get "files/flags.yaml" | fromYaml }}
{{- $flags := dict }}
{{- $awaitsValue := "" }}
{{- $ended := false }}
{{- range include "tideline.args" . | fromJsonArray }}
  {{- if $awaitsValue }}
    {{- $_ := set $flags $awaitsValue . }}
    {{- $awaitsValue = "" }}
  {{- else if or $ended (eq . "--") }}
    {{- $ended = true }}
  {{- else if hasPrefix "--" . }}
    {{- $parts := trimPrefix "--" . | splitn "=" 2 }}
    {{- $name := replace "_" "-" $parts._0 }}
    {{- if contains "=" . }}
      {{- $_ := set $flags $name $parts._1 }}
    {{- else if eq (get $kinds $name) "value" }}
      {{- $awaitsValue = $name }}
    {{- else }}
      {{- $_ := set $flags $name "true" }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $flags }}
{{- end }}

{{/* A flag's value. Takes the root and the name. */}}
{{- define "tideline.flag" -}}
{{ get (include "tideline.flags" (index . 0) | fromJson) (index . 1) }}
{{- end }}

{{/* What a switch's value means: true, false, or nothing if Tideline would refuse it. */}}
{{- define "tideline.truthOf" -}}
{{- if has . (list "1" "t" "T" "true" "TRUE" "True") }}true{{ end }}
{{- if has . (list "0" "f" "F" "false" "FALSE" "False") }}false{{ end }}
{{- end }}

{{/* Not empty if a switch that is off by default is on. Takes the root and the name. */}}
{{- define "tideline.isOn" -}}
{{ if eq (include "tideline.flag" . | include "tideline.truthOf") "true" }}true{{ end }}
{{- end }}

{{/* Not empty if a switch that is on by default is off. Takes the root and the name. */}}
{{- define "tideline.isOff" -}}
{{ if eq (include "tideline.flag" . | include "tideline.truthOf") "false" }}true{{ end }}
{{- end }}

{{/* Not empty if --expander includes this one. Takes the root and the expander's name. */}}
{{- define "tideline.usesExpander" -}}
{{ if include "tideline.flag" (list (index . 0) "expander") | splitList "," | has (index . 1) }}true{{ end }}
{{- end }}

{{/* The known flag that shares the most letter pairs with a name. Takes the root and the name. */}}
{{- define "tideline.nearestFlag" -}}
{{- $name := index . 1 | lower | trunc 100 }}
{{- $nearest := "" }}
{{- $best := -1 }}
{{- range $known, $_ := (index . 0).Files.Get "files/flags.yaml" | fromYaml }}
  {{- $shared := 0 }}
  {{- range $end := untilStep 2 (len $name | add1 | int) 1 }}
    {{- if contains (substr (sub $end 2 | int) $end $name) $known }}{{ $shared = add1 $shared }}{{ end }}
  {{- end }}
  {{- $score := div (mul 1000 $shared) (add (len $name) (len $known)) }}
  {{- if gt $score $best }}{{ $nearest = $known }}{{ $best = $score }}{{ end }}
{{- end }}
{{- $nearest }}
{{- end }}

{{/* Where the Lease and the ConfigMaps are. */}}
{{- define "tideline.home" -}}
{{ include "tideline.flag" (list . "namespace") | replace "$(POD_NAMESPACE)" .Release.Namespace }}
{{- end }}

{{- define "tideline.lease" -}}
{{- $oldName := include "tideline.flag" (list . "lease-resource-name") }}
{{- include "tideline.flag" (list . "leader-elect-resource-name") | default $oldName | default "cluster-autoscaler" }}
{{- end }}

{{- define "tideline.statusConfigMap" -}}
{{ include "tideline.flag" (list . "status-config-map-name") | default "cluster-autoscaler-status" }}
{{- end }}
