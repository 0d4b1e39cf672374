{{- $model := .Values.model }}
{{- $sources := len (compact (list $model.existingClaim $model.volume $model.initContainer .Values.demo)) }}
{{- if ne $sources 1 }}
{{- fail "Set exactly one of model.existingClaim, model.volume, model.initContainer and demo" }}
{{- end }}
{{- if eq (empty .Values.auth.existingSecret) (not .Values.auth.behindGateway) }}
{{- fail "Set either auth.existingSecret, or auth.behindGateway if a gateway authenticates requests" }}
{{- end }}
{{- with .Values.ingress }}
{{- if and .enabled (not (and .host .tlsSecret)) }}
{{- fail "An ingress requires ingress.host and ingress.tlsSecret" }}
{{- end }}
{{- end }}
{{- with .Values.training }}
{{- if and .enabled (not (and .dataClaim .bundle $model.existingClaim)) }}
{{- fail "Training requires training.dataClaim, training.bundle and model.existingClaim" }}
{{- end }}
{{- end }}
