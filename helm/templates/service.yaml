apiVersion: v1
kind: Service
metadata:
  {{- include "behrt.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "behrt.selector" (list . "server") | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
      appProtocol: {{ include "behrt.scheme" . }}
