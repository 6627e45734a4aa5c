{{- $settings := .Values.prometheusRule | default dict }}
{{- if $settings.enabled }}
{{- $groups := list }}

{{- /* These are not rendered as templates, because their braces are for Prometheus. */}}
{{- $shipped := (.Files.Get "files/alerts.yaml" | fromYaml).groups | first }}
{{- $disabled := $settings.disabledAlerts | default list }}
{{- $names := list }}
{{- $alerts := list }}
{{- range $shipped.rules }}
  {{- $names = append $names .alert }}
  {{- if not (has .alert $disabled) }}
    {{- $alerts = append $alerts (set . "labels" (merge dict ($settings.alertLabels | default dict) .labels)) }}
  {{- end }}
{{- end }}
{{- range $disabled }}
  {{- if not (has . $names) }}
    {{- fail (printf "prometheusRule.disabledAlerts has %q, which is not one of %s" . (join ", " $names)) }}
  {{- end }}
{{- end }}
{{- if and $alerts (ne (toString $settings.defaultRules) "false") }}
  {{- $groups = append $groups (set $shipped "rules" $alerts) }}
{{- end }}

{{- with $settings.rules }}
  {{- $rules := tpl (toYaml .) $ | fromYamlArray }}
  {{- if not (kindIs "map" (first $rules)) }}
    {{- fail (printf "prometheusRule.rules is not YAML once its templates are rendered: %v" (first $rules)) }}
  {{- end }}
  {{- $groups = append $groups (dict "name" (printf "%s-custom" (include "tideline.fullname" $)) "rules" $rules) }}
{{- end }}
{{- if not $groups }}
  {{- fail "prometheusRule.enabled has no rule to install: set prometheusRule.rules, or turn prometheusRule.defaultRules on" }}
{{- end }}
{{- with $settings.interval }}
  {{- range $group := $groups }}{{ $_ := set $group "interval" $settings.interval }}{{ end }}
{{- end -}}

apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "tideline.metadata" (dict "root" . "namespace" ($settings.namespace | default .Release.Namespace) "labels" $settings.additionalLabels) }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
