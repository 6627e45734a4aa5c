{{/* One line for each definition that the flags need and the cluster lacks, and for each further IAM permission. */}}
{{- define "tideline.prerequisites" -}}
{{- $definitions := dict
  "enable-node-overlays" "karpenter.sh/NodeOverlay"
  "enable-provisioning-requests" "autoscaling.x-k8s.io/ProvisioningRequest"
  "capacity-buffer-controller-enabled" "autoscaling.x-k8s.io/CapacityBuffer"
  "capacity-buffer-pod-injection-enabled" "autoscaling.x-k8s.io/CapacityBuffer"
  "capacity-quotas-enabled" "autoscaling.x-k8s.io/CapacityQuota" }}
{{- range $flag, $definition := $definitions }}
  {{- $isServed := false }}
  {{- range list "v1" "v1beta1" "v1alpha1" }}
    {{- $isServed = or $isServed ($.Capabilities.APIVersions.Has (printf "%s/%s/%s" (dir $definition) . (base $definition))) }}
  {{- end }}
  {{- if and (include "tideline.isOn" (list $ $flag)) (or (not $isServed) (include "tideline.scalesAnotherCluster" $)) }}
--{{ $flag }}: the CustomResourceDefinition of {{ base $definition }} in {{ dir $definition }}
  {{- end }}
{{- end }}
{{- if include "tideline.isOnAws" . }}
{{- include "tideline.iamPrerequisites" . }}
{{- end }}
{{- end }}

{{- define "tideline.iamPrerequisites" -}}
{{- $hasCostMode := has (include "tideline.flag" (list . "cost-mode")) (list "gentle" "full") }}
{{- $consolidates := or $hasCostMode (include "tideline.isOn" (list . "consolidate")) }}
{{- $priceSource := include "tideline.flag" (list . "price-source") | default "auto" }}
{{- $usesPrices := or $consolidates (include "tideline.isOn" (list . "exit-order")) (include "tideline.usesExpander" (list . "price")) }}
{{- if or (eq $priceSource "aws") (and (eq $priceSource "auto") $usesPrices) }}
Current prices: the IAM statement ReadPrices of deploy/iam-policy-cost.json
{{- end }}
{{- $ageLimit := regexMatch "[1-9]" (include "tideline.flag" (list . "max-node-age")) }}
{{- if or $consolidates $ageLimit (include "tideline.isOn" (list . "replace-drifted")) }}
Replacing nodes: the IAM statement YieldToInstanceRefreshes of deploy/iam-policy-cost.json
{{- end }}
{{- if include "tideline.flag" (list . "interruption-queue") }}
--interruption-queue: the IAM statements ReadInterruptions and ReleaseDrainedInstances of deploy/iam-policy-cost.json
{{- end }}
{{- if include "tideline.isOn" (list . "spot-risk") }}
--spot-risk: the IAM statement ReadPlacementScores of deploy/iam-policy-ahead.json
{{- end }}
{{- if include "tideline.isOn" (list . "launch-in-zone") }}
--launch-in-zone: the IAM statements LaunchInZone and LaunchInZoneThroughFleet of deploy/iam-policy-ahead.json
{{- end }}
{{- if include "tideline.isOn" (list . "protect-instances") }}
--protect-instances: the IAM policy in deploy/iam-policy-protection.json
{{- end }}
{{- end }}
