{{- define "behrt.name" -}}
{{- $name := .Release.Name }}
{{- if not (contains .Chart.Name $name) }}{{ $name = printf "%s-%s" $name .Chart.Name }}{{ end }}
{{- $name | trunc 48 | trimSuffix "-" }}
{{- end }}

{{/* Arguments: the root context and a component. */}}
{{- define "behrt.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "behrt.labels" -}}
{{ include "behrt.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "behrt.metadata" -}}
name: {{ include "behrt.name" . }}
labels:
  {{- include "behrt.labels" (list . "server") | nindent 2 }}
{{- end }}

{{- define "behrt.imageTag" -}}
{{ .Values.image.tag | default (printf "%s-%s" .Chart.AppVersion (ternary "cuda" "cpu" .Values.gpu.enabled)) }}
{{- end }}

{{- define "behrt.scheme" -}}
{{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/* Fields of every pod, which meet the restricted Pod Security level. */}}
{{- define "behrt.podDefaults" -}}
automountServiceAccountToken: false
# A Service named behrt would otherwise set BEHRT_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  fsGroupChangePolicy: OnRootMismatch
  {{- with .Values.podSecurityContext }}{{ toYaml . | nindent 2 }}{{ end }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{- define "behrt.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Arguments: the root context and a tag. */}}
{{- define "behrt.containerDefaults" -}}
image: {{ printf "%s:%s" (first .).Values.image.repository (last .) | quote }}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
securityContext:
  {{- include "behrt.containerSecurityContext" . | nindent 2 }}
{{- end }}

{{- define "behrt.scheduling" -}}
{{- $gpu := ternary .Values.gpu dict .Values.gpu.enabled -}}
nodeSelector: {{ merge (deepCopy .Values.nodeSelector) ($gpu.nodeSelector | default dict) | toJson }}
tolerations: {{ concat .Values.tolerations ($gpu.tolerations | default list) | toJson }}
affinity: {{ toJson .Values.affinity }}
{{- with $gpu.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* Arguments: the root context and resources. Adds the GPU limit. */}}
{{- define "behrt.resources" -}}
{{- $gpu := (first .).Values.gpu }}
{{- $gpuLimits := ternary (dict "limits" (dict $gpu.resource $gpu.count)) dict $gpu.enabled }}
{{- merge (deepCopy (last .)) $gpuLimits | toJson }}
{{- end }}

{{- define "behrt.apiKeysEnv" -}}
- name: BEHRT_API_KEYS
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.auth.existingSecret }}, key: api-keys}
{{- end }}

{{- define "behrt.egressRules" -}}
{{- if . }}
{{- $dns := dict "ports" (list (dict "port" 53 "protocol" "UDP") (dict "port" 53 "protocol" "TCP")) }}
{{- append . $dns | toJson }}
{{- else }}[]{{ end }}
{{- end }}
