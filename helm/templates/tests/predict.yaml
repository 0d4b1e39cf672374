apiVersion: v1
kind: Pod
metadata:
  name: {{ include "behrt.name" . }}-test
  labels:
    {{- include "behrt.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "behrt.podDefaults" . | nindent 2 }}
  # Run on the server's nodes, which have the image, without requesting a GPU.
  {{- include "behrt.scheduling" . | nindent 2 }}
  containers:
    - name: predict
      {{- include "behrt.containerDefaults" (list . (include "behrt.imageTag" .)) | nindent 6 }}
      command: [python, -m, app.smoke]
      args:
        - {{ include "behrt.scheme" . }}://{{ include "behrt.name" . }}:{{ .Values.service.port }}
        {{- if .Values.tls.existingSecret }}
        - --cert=/tls/tls.crt
        {{- end }}
      {{- if .Values.auth.existingSecret }}
      env:
        {{- include "behrt.apiKeysEnv" . | nindent 8 }}
      {{- end }}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {cpu: 1, memory: 256Mi}
  {{- with .Values.tls.existingSecret }}
      volumeMounts:
        - {name: tls, mountPath: /tls, readOnly: true}
  volumes:
    - name: tls
      secret: {secretName: {{ quote . }}, items: [{key: tls.crt, path: tls.crt}]}
  {{- end }}
