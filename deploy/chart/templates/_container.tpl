{{/* A copy of the values of Cluster Autoscaler's chart names its image, which this chart must not run. */}}
{{- define "tideline.namesUpstreamImage" -}}
{{- $pattern := `^(registry\.k8s\.io|k8s\.gcr\.io|[a-z]+\.gcr\.io/k8s-artifacts-prod)/autoscaling/cluster-autoscaler$` }}
{{- if regexMatch $pattern (toString .Values.image.repository) }}true{{ end }}
{{- end }}

{{- define "tideline.imageWithTag" -}}
{{- $repository := required "image.repository is empty: set it to where Tideline's image is" .Values.image.repository }}
{{- printf "%s:%v" $repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "tideline.image" -}}
{{- $image := .Values.image }}
{{- if include "tideline.namesUpstreamImage" . }}
  {{- /* A template cannot read a default that has been overridden, so this file repeats it. */}}
  {{- printf "%s:%s" (.Files.Get "files/default-image-repository" | trim) .Chart.AppVersion }}
{{- else if $image.digest }}
  {{- printf "%s@%s" (empty $image.tag | ternary $image.repository (include "tideline.imageWithTag" .)) $image.digest }}
{{- else }}
  {{- include "tideline.imageWithTag" . }}
{{- end }}
{{- end }}

{{/* Helm merges the default limit in, and Kubernetes refuses a request that is above its limit. */}}
{{- define "tideline.outgrowsDefaultLimit" -}}
{{- $resources := .Values.resources | default dict }}
{{- $request := include "tideline.text" (get ($resources.requests | default dict) "memory") }}
{{- $unit := regexFind "[A-Za-z]*$" $request }}
{{- $bytesIn := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $bytes := mulf (trimSuffix $unit $request | float64) (get $bytesIn $unit | default 0) }}
{{- $isDefault := eq (toString (get ($resources.limits | default dict) "memory")) "1Gi" }}
{{- if and $isDefault (gt $bytes (float64 $bytesIn.Gi)) }}true{{ end }}
{{- end }}

{{- define "tideline.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if include "tideline.outgrowsDefaultLimit" . }}
  {{- $_ := set $resources.limits "memory" $resources.requests.memory }}
{{- end }}
{{- toYaml $resources }}
{{- end }}

{{/* The pod's volumes and the container's mounts, as a YAML map. */}}
{{- define "tideline.storage" -}}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- range $name, $volume := .Values.extraVolumeSecrets }}
  {{- $secret := dict "secretName" ($volume.name | default (include "tideline.fullname" $)) }}
  {{- with $volume.items }}{{ $_ := set $secret "items" . }}{{ end }}
  {{- $volumes = append $volumes (dict "name" $name "secret" $secret) }}
  {{- $mounts = append $mounts (dict "name" $name "mountPath" $volume.mountPath "readOnly" true) }}
{{- end }}
{{- if and (include "tideline.clusterApiMode" .) .Values.clusterAPIKubeconfigSecret }}
  {{- /* Cluster API keeps a kubeconfig under the key "value". */}}
  {{- $folder := include "tideline.valueOrDefault" (list . "clusterAPIWorkloadKubeconfigPath") | trimSuffix "/value" }}
  {{- $volumes = append $volumes (dict "name" "cluster-api-kubeconfig" "secret" (dict "secretName" .Values.clusterAPIKubeconfigSecret)) }}
  {{- $mounts = append $mounts (dict "name" "cluster-api-kubeconfig" "mountPath" $folder "readOnly" true) }}
{{- end }}
{{- dict "volumes" $volumes "mounts" $mounts | toYaml }}
{{- end }}

{{- define "tideline.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
