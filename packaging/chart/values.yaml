# docs/kubernetes.md is the manual. The chart brings neither PostgreSQL nor Redis.

image:
  # Built from the repository's Dockerfile, and pushed to a registry of yours.
  repository: webhook-dispatcher
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret that exists before the release does, with DATABASE_URL, REDIS_URL and DISPATCHER_SECRET_KEY.
# Any other key in it is a setting too.
existingSecret: webhook-dispatcher

# The start of every portal link. If empty, it is the ingress's address.
publicUrl: ""

# Any of docs/settings.md that is no secret, such as `DISPATCHER_PRODUCT_NAME: Acme`.
settings: {}

# Kubernetes' own entries, as for a value that another Secret holds under another name. They win over the rest.
extraEnv: []
# As for the file that DISPATCHER_CA_BUNDLE names.
extraVolumes: []
extraVolumeMounts: []

web:
  replicas: 2
  port: 8000
  # WEB_CONCURRENCY. Each process can use one core.
  processes: 2
  # It goes on serving for this long once it is told to stop, while the Service stops sending it requests.
  preStopSeconds: 5
  # At least preStopSeconds + 30: requests in flight get 25 seconds, and closing takes a few more.
  terminationGracePeriodSeconds: 45
  resources:
    requests: { cpu: 250m, memory: 384Mi }

worker:
  replicas: 2
  # For the probes alone.
  port: 8001
  # At least 30, for the same reason.
  terminationGracePeriodSeconds: 40
  resources:
    requests: { cpu: 250m, memory: 256Mi }

# A hook that runs before each install and upgrade.
migrate:
  backoffLimit: 3
  resources:
    requests: { cpu: 100m, memory: 192Mi }

# The forwarder of docs/outbox.md.
outbox:
  enabled: false
  # A Secret with DISPATCHER_OUTBOX_DATABASE_URL and DISPATCHER_CLIENT_KEY.
  existingSecret: webhook-dispatcher-outbox
  replicas: 1
  terminationGracePeriodSeconds: 30
  resources:
    requests: { cpu: 50m, memory: 128Mi }

service:
  type: ClusterIP
  port: 80

ingress:
  enabled: false
  host: ""
  className: ""
  # Leave it empty if TLS ends before the ingress.
  tlsSecretName: ""
  annotations: {}

# These apply to every pod. A service account must exist before the release, since the migration uses it.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
