{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "behrt.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "behrt.selector" (list . "server") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: api}]
      from:
        - podSelector:
            matchLabels:
              {{- include "behrt.selector" (list . "test") | nindent 14 }}
        {{- range .Values.networkPolicy.from }}
        - {{ toJson . }}
        {{- else }}
        {{- if not .Values.auth.behindGateway }}
        - podSelector: {}
        {{- end }}
        {{- end }}
        {{- if .Values.ingress.enabled }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.ingress.controllerNamespace }}}
        {{- end }}
        {{- if .Values.monitoring.serviceMonitor }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.monitoring.namespace }}}
        {{- end }}
  egress: {{ include "behrt.egressRules" .Values.networkPolicy.egress }}
{{- if .Values.training.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "behrt.name" . }}-training
  labels:
    {{- include "behrt.labels" (list . "training") | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "behrt.selector" (list . "training") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress: {{ include "behrt.egressRules" .Values.training.egress }}
{{- end }}
{{- end }}
