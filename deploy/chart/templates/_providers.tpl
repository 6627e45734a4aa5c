{{- define "tideline.provider" -}}
{{ .Values.cloudProvider | default "aws" }}
{{- end }}

{{- define "tideline.isOnAws" -}}
{{ if eq (include "tideline.provider" .) "aws" }}true{{ end }}
{{- end }}

{{/* A value of files/other-clouds.yaml, which `helm upgrade --reuse-values` may lack. Takes the root and the name. */}}
{{- define "tideline.valueOrDefault" -}}
{{- $root := index . 0 }}
{{- get $root.Values (index . 1) | default (get ($root.Files.Get "files/other-clouds.yaml" | fromYaml) (index . 1)) }}
{{- end }}

{{/* The clusterAPIMode, or nothing with another provider. Its first word is about the workload cluster. */}}
{{- define "tideline.clusterApiMode" -}}
{{ if eq (include "tideline.provider" .) "clusterapi" }}{{ include "tideline.valueOrDefault" (list . "clusterAPIMode") }}{{ end }}
{{- end }}

{{/* Not empty if the nodes, the Lease and the ConfigMaps are reached by a kubeconfig, and not as the ServiceAccount. */}}
{{- define "tideline.scalesAnotherCluster" -}}
{{ if has (include "tideline.clusterApiMode" .) (list "kubeconfig-incluster" "kubeconfig-kubeconfig" "single-kubeconfig") }}true{{ end }}
{{- end }}

{{/* The arguments that choose the provider, its groups and the clusters, as a JSON list. */}}
{{- define "tideline.providerArgs" -}}
{{- $provider := include "tideline.provider" . }}
{{- $args := list (printf "--namespace=%s" .Release.Namespace) }}
{{- if eq $provider "aws" }}
  {{- if .Values.autoDiscovery.clusterName }}
    {{- $tags := tpl (join "," .Values.autoDiscovery.tags) . }}
    {{- $args = append $args (printf "--node-group-auto-discovery=asg:tag=%s" $tags) }}
  {{- end }}
  {{- range .Values.autoscalingGroups }}
    {{- $bounds := printf "%s:%s" (include "tideline.text" .minSize) (include "tideline.text" .maxSize) }}
    {{- $args = append $args (printf "--nodes=%s:%v" $bounds .name) }}
  {{- end }}
{{- else }}
  {{- $args = append $args (printf "--cloud-provider=%s" $provider) }}
{{- end }}
{{- if eq $provider "clusterapi" }}
  {{- $args = concat $args (include "tideline.clusterApiArgs" . | fromJsonArray) }}
{{- else if and .Values.cloudConfigPath (not (include "tideline.hasGceConfig" .)) }}
  {{- $args = append $args (printf "--cloud-config=%s" .Values.cloudConfigPath) }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{- define "tideline.clusterApiArgs" -}}
{{- $mode := include "tideline.clusterApiMode" . }}
{{- $args := list }}
{{- $pairs := list }}
{{- range $pair := concat (list (pick .Values.autoDiscovery "clusterName" "namespace")) (.Values.autoDiscovery.labels | default list) }}
  {{- range $key, $value := $pair }}
    {{- if not (has (toString $value) (list "" "<nil>")) }}
      {{- $pairs = append $pairs (printf "%s=%s" $key (tpl (include "tideline.text" $value) $)) }}
    {{- else if not (has $key (list "clusterName" "namespace")) }}
      {{- $pairs = append $pairs (printf "%s=" $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with $pairs }}
  {{- $args = append $args (printf "--node-group-auto-discovery=clusterapi:%s" (join "," .)) }}
{{- end }}
{{- if include "tideline.scalesAnotherCluster" . }}
  {{- $args = append $args (printf "--kubeconfig=%s" (include "tideline.valueOrDefault" (list . "clusterAPIWorkloadKubeconfigPath"))) }}
{{- end }}
{{- if has $mode (list "incluster-kubeconfig" "kubeconfig-kubeconfig") }}
  {{- $args = append $args (printf "--cloud-config=%s" (include "tideline.valueOrDefault" (list . "clusterAPICloudConfigPath"))) }}
{{- else if eq $mode "kubeconfig-incluster" }}
  {{- $home := .Values.clusterAPIConfigMapsNamespace | default "kube-system" }}
  {{- $args = concat $args (list "--clusterapi-cloud-config-authoritative" (printf "--namespace=%s" $home)) }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{/* The names of the values that the chosen provider reads and another would not, as a JSON list. */}}
{{- define "tideline.providerValues" -}}
{{- $mode := include "tideline.clusterApiMode" . }}
{{- $names := list "cloudConfigPath" }}
{{- if include "tideline.isOnAws" . }}
  {{- $names = concat $names (list "autoDiscovery.clusterName" "autoscalingGroups" "awsAccessKeyID" "awsRegion" "awsSecretAccessKey") }}
{{- else if $mode }}
  {{- $names = list "autoDiscovery.clusterName" "autoDiscovery.labels" "autoDiscovery.namespace" "clusterAPIKubeconfigSecret" "clusterAPIMode" }}
  {{- if or (include "tideline.scalesAnotherCluster" .) .Values.clusterAPIKubeconfigSecret }}
    {{- $names = append $names "clusterAPIWorkloadKubeconfigPath" }}
  {{- end }}
  {{- if has $mode (list "incluster-kubeconfig" "kubeconfig-kubeconfig") }}
    {{- $names = append $names "clusterAPICloudConfigPath" }}
  {{- else if eq $mode "kubeconfig-incluster" }}
    {{- $names = append $names "clusterAPIConfigMapsNamespace" }}
  {{- end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* What Tideline needs of Cluster API, if the ServiceAccount is how it reaches the management cluster. */}}
{{- define "tideline.clusterApiRules" -}}
{{- if hasSuffix "-incluster" (include "tideline.clusterApiMode" .) }}
{{- $group := get (.Values.extraEnv | default dict) "CAPI_GROUP" | default "cluster.x-k8s.io" | quote }}
- {apiGroups: [{{ $group }}], resources: [machinedeployments, machinepools, machines, machinesets], verbs: [get, list]}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [list]}
{{- if not (include "tideline.isOn" (list . "dry-run")) }}
- apiGroups: [{{ $group }}]
  resources: [machinedeployments/scale, machinepools/scale, machines, machinesets]
  verbs: [update]
{{- end }}
{{- end }}
{{- end }}
