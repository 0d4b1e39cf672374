{{- define "behrt.trainingContainer" -}}
{{- $tag := .Values.training.imageTag | default (printf "%s-train" (include "behrt.imageTag" .)) -}}
{{ include "behrt.containerDefaults" (list . $tag) }}
resources: {{ include "behrt.resources" (list . .Values.training.resources) }}
env:
  - {name: BEHRT_CACHE, value: /models/cache}
volumeMounts:
  - {name: data, mountPath: /data, readOnly: true}
  - {name: models, mountPath: /models}
  - {name: tmp, mountPath: /tmp}
{{- end }}

{{- define "behrt.trainingPodTemplate" -}}
{{- $training := .Values.training }}
{{- $data := printf "/data/%s" $training.dataPath | clean }}
{{- $runHash := pick $training "dataClaim" "dataPath" "bundle" "args" | toJson | sha256sum | trunc 8 }}
{{- $checkpoint := printf "/models/checkpoints/%s" $runHash -}}
metadata:
  labels:
    {{- include "behrt.labels" (list . "training") | nindent 4 }}
spec:
  restartPolicy: Never
  {{- include "behrt.podDefaults" . | nindent 2 }}
  {{- include "behrt.scheduling" . | nindent 2 }}
  initContainers:
    - name: finetune
      {{- include "behrt.trainingContainer" . | nindent 6 }}
      # A replacement pod resumes the run, or skips it if it had finished.
      command: [sh, -c, 'test -e "$0" || exec python -m training.finetune --out "$0" "$@"']
      args: {{ concat (list $checkpoint "--data" $data "--name" (base $training.bundle)) $training.args | toStrings | toJson }}
  containers:
    - name: export
      {{- include "behrt.trainingContainer" . | nindent 6 }}
      command: [python, -m, model_export]
      args: {{ list $checkpoint "--data" $data "--out" (printf "/models/%s" $training.bundle) | toJson }}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: {{ quote $training.dataClaim }}, readOnly: true}
    - name: models
      persistentVolumeClaim: {claimName: {{ quote .Values.model.existingClaim }}}
    - {name: tmp, emptyDir: {}}
{{- end }}

{{- if .Values.training.enabled }}
{{- $template := include "behrt.trainingPodTemplate" . }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job's pod template is immutable, so its hash is part of the name.
  name: {{ include "behrt.name" . }}-train-{{ sha256sum $template | trunc 8 }}
  labels:
    {{- include "behrt.labels" (list . "training") | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    {{- $template | nindent 4 }}
{{- end }}
