{{- if .Values.ingress.enabled }}
{{- $backend := dict "nginx.ingress.kubernetes.io/backend-protocol" (include "behrt.scheme" . | upper) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "behrt.metadata" . | nindent 2 }}
  annotations: {{ merge (deepCopy .Values.ingress.annotations) $backend | toJson }}
spec:
  ingressClassName: {{ quote .Values.ingress.className }}
  tls:
    - hosts: [{{ quote .Values.ingress.host }}]
      secretName: {{ quote .Values.ingress.tlsSecret }}
  rules:
    - host: {{ quote .Values.ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "behrt.name" . }}, port: {name: api}}
{{- end }}
