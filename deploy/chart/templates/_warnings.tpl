{{/*
One line for each value that the chart accepts and does not use as it is written. The notes print them, and the
Deployment carries them in an annotation for tools that show no notes.
*/}}
{{- define "tideline.warnings" -}}
{{- $values := .Values }}

{{- $choice := printf "cloudProvider %s" (include "tideline.provider" .) }}
{{- with include "tideline.clusterApiMode" . }}{{ $choice = printf "%s with clusterAPIMode %s" $choice . }}{{ end }}
{{- $read := include "tideline.providerValues" . | fromJsonArray }}
{{- range $path, $default := .Files.Get "files/other-clouds.yaml" | fromYaml }}
  {{- $value := $values }}
  {{- range splitList "." $path }}{{ $value = get $value . }}{{ end }}
  {{- if and $value (ne (toJson $value) (toJson $default)) (not (has $path $read)) }}
{{ $path }} is unused, because it is not for {{ $choice }}. Remove it.
  {{- end }}
{{- end }}
{{- range $values.autoscalingGroups }}
  {{- if or .instanceType .region }}
The instanceType and region of group {{ quote .name }} are unused, because Tideline asks AWS for them. Remove them.
  {{- end }}
{{- end }}
{{- if include "tideline.hasGceConfig" . }}
cloudConfigPath is unused, because /etc/gce.conf is for GCE. Remove it.
{{- end }}

{{- if include "tideline.namesUpstreamImage" . }}
image.repository, tag and digest are unused, because they name Cluster Autoscaler's image. The pod runs
{{- printf " %s. Set image.repository to where Tideline's image is, and remove image.tag." (include "tideline.image" .) }}
{{- else if regexMatch `^v1\.[23][0-9]\.[0-9]+$` (toString $values.image.tag) }}
image.tag {{ $values.image.tag }} looks like a version of Cluster Autoscaler. Remove it, unless you gave Tideline that tag.
{{- end }}

{{- if $values.rbac.pspEnabled }}
rbac.pspEnabled is unused, because Kubernetes 1.25 removed PodSecurityPolicies. Remove it.
{{- end }}
{{- if $values.kubeTargetVersionOverride }}
kubeTargetVersionOverride is unused, because the objects are the same for every version of Kubernetes. Remove it.
{{- end }}
{{- if and $values.secretKeyRefNameOverride (not (or $values.awsAccessKeyID $values.awsSecretAccessKey)) }}
secretKeyRefNameOverride is unused while awsAccessKeyID and awsSecretAccessKey are empty. Set both to any text.
{{- end }}
{{- if and (not $values.rbac.create) (or $values.rbac.additionalRules $values.rbac.annotations) }}
rbac.additionalRules and rbac.annotations are unused, because rbac.create is false. Put them in your own roles.
{{- end }}
{{- if and (not $values.rbac.serviceAccount.create) $values.rbac.serviceAccount.annotations }}
rbac.serviceAccount.annotations is unused, because the chart creates no ServiceAccount. Annotate your own.
{{- end }}
{{- if and $values.rbac.create (not (include "tideline.isClusterScoped" .)) (not (include "tideline.scalesAnotherCluster" .)) }}
rbac.clusterScoped is false, so Tideline cannot read nodes or pods until an administrator grants that. For the objects,
{{- " run helm template with your values and --set rbac.clusterScoped=true --show-only templates/clusterrole.yaml." }}
{{- end }}

{{- $kinds := .Files.Get "files/flags.yaml" | fromYaml }}
{{- range $name, $_ := include "tideline.flags" . | fromJson }}
  {{- if not (hasKey $kinds $name) }}
customArgs has {{ printf "--%s" $name | quote }}, which this chart does not know. Tideline stops at an unknown flag;
{{- printf " the nearest is --%s." (include "tideline.nearestFlag" (list $ $name)) }}
  {{- end }}
{{- end }}
{{- if and $values.expanderPriorities (include "tideline.scalesAnotherCluster" .) }}
expanderPriorities is unused, because its ConfigMap belongs in the workload cluster. Create it there.
{{- else if and $values.expanderPriorities (not (include "tideline.usesExpander" (list . "priority"))) }}
expanderPriorities is unused, because extraArgs.expander does not include priority. Add it there.
{{- end }}
{{- if and (dig "rules" list ($values.prometheusRule | default dict)) (not $values.prometheusRule.enabled) }}
prometheusRule.rules is unused, because prometheusRule.enabled is false. Set it to true.
{{- end }}

{{- $podLabels := include "tideline.podLabels" . | fromYaml }}
{{- $budget := $values.podDisruptionBudget | default dict }}
{{- range $key, $value := merge dict ($values.podLabels | default dict) ($values.additionalLabels | default dict) }}
  {{- if ne (toString (get $podLabels $key)) (toString $value) }}
The pods' label {{ $key }} stays {{ get $podLabels $key | quote }}, because a selector needs it. See deployment.selector.
  {{- end }}
{{- end }}
{{- range $path, $selector := dict "service.selector" $values.service.selector "podDisruptionBudget.selector" $budget.selector }}
  {{- range $key, $value := $selector }}
    {{- if ne (toString (get $podLabels $key)) (toString $value) }}
{{ $path }} misses Tideline's pods, which lack the label {{ printf "%s=%v" $key $value | quote }}. Add it to podLabels.
    {{- end }}
  {{- end }}
{{- end }}
{{- if and (include "tideline.hasMinAvailable" .) (not (has (toString $budget.maxUnavailable) (list "1" "<nil>"))) }}
podDisruptionBudget.maxUnavailable is unused, because minAvailable is set. Keep one of them.
{{- end }}
{{- if include "tideline.outgrowsDefaultLimit" . }}
The memory limit is raised to resources.requests.memory, which is above it. Set resources.limits.memory.
{{- end }}
{{- end }}
