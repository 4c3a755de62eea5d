image:
  # Required. The images are <prefix>-ingest, <prefix>-sampler and <prefix>-api.
  prefix: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Settings that come from Secrets which you make. The chart holds no secret itself.
secretSettings:
  broker_url: {name: queuescope, key: broker-url}
  database_url: {name: queuescope, key: database-url}
  # admin_token: {name: queuescope, key: admin-token}
  # oidc_client_secret: {name: queuescope, key: oidc-client-secret}

# Any other settings, such as `run_retention_days: 7`.
settings: {}

ingest:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

sampler:
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

api:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# For every pod. Volumes can bring a broker's or a database's certificates.
pod:
  annotations: {}
  nodeSelector: {}
  tolerations: []
  serviceAccountName: ""
  volumes: []
  volumeMounts: []

ingress:
  enabled: false
  className: ""
  # The path is settings.url_prefix.
  host: ""
  tlsSecretName: ""
  annotations: {}

# A token from `queuescope token create`, for the ServiceMonitor and for KEDA.
viewerToken: {name: queuescope, key: viewer-token}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# A KEDA ScaledObject for each, in the release's namespace. For example:
#   - {deployment: mail-worker, queue: emails, tasksPerReplica: 20, minReplicas: 1, maxReplicas: 10}
autoscalers: []
