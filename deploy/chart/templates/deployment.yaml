{{- include "tideline.refuseBadValues" . }}
{{- $annotations := deepCopy (.Values.deployment.annotations | default dict) }}
{{- with include "tideline.warnings" . | trim }}
{{- $_ := set $annotations "tideline.io/chart-warnings" . }}
{{- end }}
{{- $storage := include "tideline.storage" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
{{ include "tideline.metadata" (dict "root" . "namespace" .Release.Namespace "annotations" $annotations) }}
spec:
  replicas: {{ .Values.replicaCount }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  {{- with .Values.updateStrategy }}
  strategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels: {{- include "tideline.podSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tideline.podLabels" . | nindent 8 }}
      {{- $podAnnotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if include "tideline.storesKeys" . }}
      {{- /* New keys must restart the pod. */}}
      {{- $_ := set $podAnnotations "checksum/aws-keys" (cat .Values.awsAccessKeyID .Values.awsSecretAccessKey | sha256sum) }}
      {{- end }}
      {{- with $podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tideline.serviceAccountName" . | quote }}
      {{- $placement := pick .Values "affinity" "nodeSelector" "priorityClassName" "tolerations" "topologySpreadConstraints" }}
      {{- $passedOn := pick .Values "dnsConfig" "dnsPolicy" "hostNetwork" "initContainers" "securityContext" }}
      {{- include "tideline.fields" (merge (dict "volumes" $storage.volumes) $placement $passedOn) | trim | nindent 6 }}
      {{- with include "tideline.pullSecrets" . }}
      {{- nindent 6 . }}
      {{- end }}
      containers:
        - name: tideline
          image: {{ include "tideline.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "tideline.args" . | fromJsonArray | toYaml | nindent 12 }}
          env: {{- include "tideline.env" . | trim | nindent 12 }}
          {{- with include "tideline.envFrom" . | trim }}
          envFrom: {{- nindent 12 . }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ include "tideline.flag" (list . "address") | default ":8085" | splitList ":" | last }}
          livenessProbe:
            httpGet: {path: /health-check, port: http}
            timeoutSeconds: 5
          resources: {{- include "tideline.resources" . | nindent 12 }}
          {{- $optional := dict "securityContext" .Values.containerSecurityContext "volumeMounts" $storage.mounts }}
          {{- include "tideline.fields" $optional | trim | nindent 10 }}
