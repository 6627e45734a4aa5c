{{- /* `helm test`. The pod below runs files/scale_up_test.py, which makes a second pod and waits for that one's node. */}}
{{- $tests := .Values.tests | default dict }}
{{- if include "tideline.hasTest" . }}
{{- /* Every object here has this name, because `helm test --logs` asks for a pod by the name of each. */}}
{{- $name := include "tideline.testName" . }}
{{- $pending := printf "%s-pending" $name }}
{{- $namespace := $tests.namespace | default .Release.Namespace }}
{{- $home := include "tideline.home" . }}
{{- $image := required "tests.image is empty: name an image that has python3" $tests.image }}

{{- /* Another name keeps these pods out of Tideline's Service and budget. */}}
{{- $labels := set (include "tideline.labels" (list . dict) | fromYaml) "app.kubernetes.io/name" $name }}
{{- $podSecurity := dict "runAsNonRoot" true "runAsUser" 65532 "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- $resources := dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "memory" "256Mi") }}

{{- $container := dict "name" "main" "image" $image "command" (list "python3" "--version") "resources" $resources "securityContext" $security }}
{{- $spec := dict "restartPolicy" "Never" "automountServiceAccountToken" false "securityContext" $podSecurity "containers" (list $container) }}
{{- $spec = merge $spec (pick $tests "nodeSelector" "tolerations") (include "tideline.pullSecrets" . | fromYaml) }}
{{- $settings := dict
  "pod" (dict "metadata" (dict "name" $pending "namespace" $namespace "labels" $labels) "spec" $spec)
  "namespace" .Release.Namespace
  "self" $name
  "deployment" (include "tideline.fullname" .)
  "dryRun" (include "tideline.isOn" (list . "dry-run") | empty | not)
  "timeoutSeconds" $tests.timeoutSeconds }}
{{- if not (include "tideline.isOff" (list . "leader-elect")) }}
  {{- $_ := set $settings "lease" (dict "namespace" $home "name" (include "tideline.lease" .)) }}
{{- end }}

{{- /* The account and its roles exist only while the test runs. */}}
{{- $temporary := dict "helm.sh/hook" "test" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "tideline.metadata" (dict "root" . "name" $name "namespace" .Release.Namespace "annotations" $temporary) }}
{{- if .Values.rbac.create }}
{{- $needs := list
  (list $home "coordination.k8s.io" "leases" (list "get") (include "tideline.lease" .))
  (list .Release.Namespace "apps" "deployments" (list "get") $settings.deployment)
  (list .Release.Namespace "" "pods" (list "patch" "delete") $name)
  (list $namespace "" "pods" (list "get" "delete") $pending)
  (list $namespace "" "pods" (list "create") "")
  (list $namespace "" "events" (list "list") "") }}
{{- if include "tideline.isClusterScoped" . }}
  {{- $needs = append $needs (list "" "" "nodes" (list "list") "") }}
{{- end }}
{{- $rulesIn := dict }}
{{- range $needs }}
  {{- $rule := dict "apiGroups" (list (index . 1)) "resources" (list (index . 2)) "verbs" (index . 3) }}
  {{- with index . 4 }}{{ $_ := set $rule "resourceNames" (list .) }}{{ end }}
  {{- $_ := set $rulesIn (first .) (append (get $rulesIn (first .) | default list) $rule) }}
{{- end }}
{{- range $where, $rules := $rulesIn }}
---
{{ include "tideline.grant" (dict "root" $ "name" $name "account" $name "namespace" $where "rules" (toYaml $rules) "annotations" $temporary) }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    helm.sh/hook: test
    {{- /* The finished pod stays for its log, until the next test or the uninstall. */}}
    helm.sh/hook-delete-policy: before-hook-creation
    sidecar.istio.io/inject: "false"
    linkerd.io/inject: disabled
spec:
  restartPolicy: Never
  serviceAccountName: {{ quote $name }}
  {{- include "tideline.fields" (set (pick .Values "nodeSelector" "tolerations") "securityContext" $podSecurity) | trim | nindent 2 }}
  {{- with include "tideline.pullSecrets" . }}
  {{- nindent 2 . }}
  {{- end }}
  containers:
    - name: main
      image: {{ quote $image }}
      resources: {{- toYaml $resources | nindent 8 }}
      securityContext: {{- toYaml $security | nindent 8 }}
      env:
        - {name: CREDENTIALS, value: /var/run/secrets/kubernetes.io/serviceaccount}
        - name: SETTINGS
          value: {{ toJson $settings | quote }}
      command:
        - python3
        - -u
        - -c
        - | {{- .Files.Get "files/scale_up_test.py" | trim | nindent 10 }}
{{- end }}
