{{- define "behrt.monitoringMetadata" -}}
{{ include "behrt.metadata" . }}
  {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
{{- $targetLabels := printf "job=%q,namespace=%q" (include "behrt.name" .) .Release.Namespace }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "behrt.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "behrt.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      interval: 30s
      scheme: {{ include "behrt.scheme" . }}
      {{- with .Values.monitoring.tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
      {{- with .Values.auth.existingSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: metrics-key}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "behrt.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "TARGET_LABELS" $targetLabels | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "behrt.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  {{- $dashboard := .Files.Get "files/dashboard.yaml" | replace "TARGET_LABELS" $targetLabels | fromYaml }}
  {{- $_ := set $dashboard "title" (printf "%s/%s" .Release.Namespace (include "behrt.name" .)) }}
  {{ .Release.Namespace }}-{{ include "behrt.name" . }}.json: {{ toJson $dashboard | toJson }}
{{- end }}
