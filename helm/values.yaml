image:
  # The repository of the image that the Dockerfile builds.
  repository: behrt-risk
  # Default: VERSION-cuda, or VERSION-cpu with no GPU.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Set one source of the bundle, or set `demo`.
model:
  existingClaim: ""
  # Any other volume source, such as {nfs: {server: ..., path: ...}}.
  volume: {}
  # A container that writes the bundle to /models: its image, command, env and so on.
  initContainer: {}
  # The bundle's directory within that source.
  path: ""
# Serve the model that was trained on synthetic patients. It is not for patient care.
demo: false

auth:
  # Holds `api-keys`, separated by commas, and for Prometheus `metrics-key`.
  existingSecret: ""
  # Require no API key, because a gateway authenticates requests. List it in networkPolicy.from.
  behindGateway: false
tls:
  # A kubernetes.io/tls Secret, for the pods to serve HTTPS.
  existingSecret: ""

# Any other server option, by its name: {max-queue: 64, precision: fp32}.
# To `allowed-hosts`, the chart adds the Service's names and ingress.host.
options: {}
# For files that an option names, such as code-map, unit-map and layout.
extraVolumes: []
extraVolumeMounts: []

gpu:
  enabled: true
  resource: nvidia.com/gpu
  count: 1
  runtimeClassName: nvidia
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

replicas: 1
# The CPU limit sets the number of workers.
resources:
  requests: {cpu: 4, memory: 6Gi}
  limits: {cpu: 4, memory: 12Gi}
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podSecurityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
# Default: with a GPU the old pod stops first, to free it. With none, the new pod starts first.
strategy: {}
disruptionBudget:
  enabled: true
  maxUnavailable: 1
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  # Workers parse and tokenize on the CPU even with a GPU, so CPU utilization tracks the load.
  cpuUtilization: 70
  extraMetrics: []

service:
  port: 8000
ingress:
  enabled: false
  className: nginx
  host: ""
  tlsSecret: ""
  # The network policy allows ingress from this namespace.
  controllerNamespace: ingress-nginx
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 64m
    # Buffering would write journeys to the disk of the controller.
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
networkPolicy:
  enabled: true
  # Allowed ingress peers. Default: this namespace, unless auth.behindGateway is set.
  from: []
  # Rules for an init container or FHIR servers. Any rule also allows DNS. Default: deny all.
  egress: []

monitoring:
  # These two require the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For the operator's selectors, such as {release: kube-prometheus-stack}.
  labels: {}
  # The network policy allows ingress from this namespace.
  namespace: monitoring
  # With tls.existingSecret: the ServiceMonitor's tlsConfig.
  tlsConfig: {}

# A Job that fine-tunes on `dataClaim`, and exports a bundle to model.existingClaim.
training:
  enabled: false
  # The tag of an image built with EXTRAS=train. Default: the server's tag with the suffix -train.
  imageTag: ""
  dataClaim: ""
  dataPath: ""
  # The new bundle's directory on the model's claim. It is never overwritten.
  bundle: ""
  # For training.finetune, such as [--language-model, /models/minilm].
  args: []
  # Default: deny all, so pass --language-model DIRECTORY or --from CHECKPOINT.
  egress: []
  resources:
    requests: {cpu: 4, memory: 16Gi}
    limits: {cpu: 8, memory: 32Gi}
