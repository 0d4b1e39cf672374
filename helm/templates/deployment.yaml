{{- $model := .Values.model }}
{{- $scheme := include "behrt.scheme" . | upper }}
{{- $options := dict "host" "0.0.0.0" "port" 8000 "device" (ternary "cuda" "cpu" .Values.gpu.enabled) }}
{{- /* Removing a terminating pod from the endpoints takes a few seconds. */}}
{{- $options = mergeOverwrite (set $options "drain-seconds" 5) .Values.options }}
{{- if .Values.demo }}
{{- $_ := set $options "demo" true }}
{{- else }}
{{- $_ := set $options "model" (printf "/models/%s" $model.path | clean) }}
{{- end }}
{{- if .Values.auth.behindGateway }}{{ $_ := set $options "behind-gateway" true }}{{ end }}
{{- if .Values.tls.existingSecret }}
{{- $_ := merge $options (dict "tls-cert" "/tls/tls.crt" "tls-key" "/tls/tls.key") }}
{{- end }}
{{- with get $options "allowed-hosts" }}
{{- $name := include "behrt.name" $ }}
{{- $qualifiedName := printf "%s.%s" $name $.Release.Namespace }}
{{- $chartHosts := list $name $qualifiedName (print $qualifiedName ".svc") (print $qualifiedName ".svc.cluster.local") $.Values.ingress.host }}
{{- $_ := set $options "allowed-hosts" (printf "%s,%s" (join "," .) (compact $chartHosts | join ",")) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "behrt.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- if .Values.strategy }}
  strategy: {{ toJson .Values.strategy }}
  {{- else }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ ternary 0 1 .Values.gpu.enabled }}
      maxUnavailable: {{ ternary 1 0 .Values.gpu.enabled }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "behrt.selector" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "behrt.labels" (list . "server") | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "behrt.podDefaults" . | nindent 6 }}
      {{- include "behrt.scheduling" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add 120 (get $options "drain-seconds") }}
      {{- with $model.initContainer }}
      {{- $mounts := list (dict "name" "models" "mountPath" "/models") (dict "name" "tmp" "mountPath" "/tmp") }}
      {{- $overrides := dict "name" "model" "securityContext" (include "behrt.containerSecurityContext" $ | fromYaml) "volumeMounts" (concat $mounts (.volumeMounts | default list)) }}
      initContainers:
        - {{ mergeOverwrite (deepCopy .) $overrides | toJson }}
      {{- end }}
      containers:
        - name: server
          {{- include "behrt.containerDefaults" (list . (include "behrt.imageTag" .)) | nindent 10 }}
          command: [python, -m, app]
          env:
            {{- range $name, $value := $options }}
            - name: BEHRT_{{ $name | upper | replace "-" "_" }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | toJson }}
            {{- end }}
            {{- with .Values.auth.existingSecret }}
            {{- include "behrt.apiKeysEnv" $ | nindent 12 }}
            - name: BEHRT_METRICS_KEYS
              valueFrom:
                secretKeyRef:
                  name: {{ quote . }}
                  key: metrics-key
                  optional: {{ not $.Values.monitoring.serviceMonitor }}
            {{- end }}
          ports:
            - {name: api, containerPort: 8000}
          startupProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ include "behrt.resources" (list . .Values.resources) }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not .Values.demo }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
        {{- if $model.existingClaim }}
        - name: models
          persistentVolumeClaim: {claimName: {{ quote $model.existingClaim }}, readOnly: true}
        {{- else if $model.volume }}
        - {{ merge (dict "name" "models") $model.volume | toJson }}
        {{- else if $model.initContainer }}
        - {name: models, emptyDir: {}}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 288}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
