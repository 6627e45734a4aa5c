{{- if not (or (include "tideline.flag" (list . "nodes")) (include "tideline.flag" (list . "node-group-auto-discovery"))) }}
{{- fail "there is no group to scale: set autoDiscovery.clusterName or autoscalingGroups" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "tideline.metadata" (dict "root" . "namespace" .Release.Namespace "annotations" .Values.deployment.annotations) }}
spec:
  replicas: {{ .Values.replicaCount }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  {{- with .Values.updateStrategy }}
  strategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels: {{- include "tideline.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tideline.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if .Values.awsAccessKeyID }}
      {{- /* New keys must restart the pod. */}}
      {{- $_ := set $annotations "checksum/aws-keys" (cat .Values.awsAccessKeyID .Values.awsSecretAccessKey | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tideline.serviceAccountName" . | quote }}
      {{- $passedOn := pick .Values "affinity" "dnsPolicy" "hostNetwork" "nodeSelector" "priorityClassName" "securityContext" "tolerations" "topologySpreadConstraints" }}
      {{- range $field, $value := set $passedOn "volumes" .Values.extraVolumes }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: tideline
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "tideline.args" . | fromJsonArray | toYaml | nindent 12 }}
          {{- with include "tideline.env" . | trim }}
          env: {{- nindent 12 . }}
          {{- end }}
          {{- with include "tideline.envFrom" . | trim }}
          envFrom: {{- nindent 12 . }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ include "tideline.flag" (list . "address") | default ":8085" | splitList ":" | last }}
          livenessProbe:
            httpGet: {path: /health-check, port: http}
            timeoutSeconds: 5
          {{- range $field, $value := dict "resources" .Values.resources "securityContext" .Values.containerSecurityContext "volumeMounts" .Values.extraVolumeMounts }}
          {{- if $value }}
          {{- dict $field $value | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
