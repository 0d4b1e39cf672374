gpu:
  enabled: false
replicas: 2
resources:
  requests: {cpu: 2, memory: 2Gi}
  limits: {cpu: 2, memory: 4Gi}
