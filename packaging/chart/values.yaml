# docs/guides/deploy-on-kubernetes.md is the manual. The chart brings neither PostgreSQL nor Redis.

image:
  # Built from the repository's Dockerfile, and pushed to a registry of yours.
  repository: webhook-dispatcher
  # The chart's appVersion, if empty.
  tag: ""
  # Use Always if you push new images under the same tag.
  pullPolicy: IfNotPresent
  # For a private registry, such as `[{ name: registry-login }]`.
  pullSecrets: []

# A Secret that exists before the release does, with DATABASE_URL, REDIS_URL and DISPATCHER_SECRET_KEY.
# Any other key in it is a setting too, unless `settings` or the chart itself sets that variable.
# Pods read the Secret when they start, so run `kubectl rollout restart` after you change it.
existingSecret: webhook-dispatcher

# DISPATCHER_PUBLIC_URL, the start of every link. If empty, it is `https://` and the ingress's host.
publicUrl: ""

# Any of docs/reference/settings.md that is no secret, such as `DISPATCHER_PRODUCT_NAME: Acme`.
# The chart refuses a secret here. Workers refuse private addresses, including the cluster's own. To deliver to a
# Service, add its range to DISPATCHER_ALLOWED_NETWORKS, which lets every customer reach that range.
settings: {}

# Kubernetes' own `env` entries, as for a value that another Secret holds under another name.
# They win over `settings` and `existingSecret`.
extraEnv: []
# Volumes and their mounts for every pod, as for the file that DISPATCHER_CA_BUNDLE names.
extraVolumes: []
extraVolumeMounts: []

# The API and the pages.
web:
  # `null` leaves the number to an autoscaler. After scaling to 0 for an upgrade, you must then scale up yourself.
  replicas: 2
  # The container's port. Callers use `service.port`.
  port: 8000
  # WEB_CONCURRENCY. Each process can use one core.
  processes: 2
  # It goes on serving for this long once it is told to stop, while the Service stops sending it requests.
  preStopSeconds: 5
  # At least preStopSeconds + 30: requests in flight get 25 seconds, and closing takes a few more.
  terminationGracePeriodSeconds: 45
  # The container's requests and limits, here and in each section below.
  resources:
    requests: { cpu: 250m, memory: 384Mi }

# Sends the webhooks. Each worker can use one core.
worker:
  # Ignored while `autoscaling` is enabled. `null` leaves the number to an autoscaler of your own, as for `web`.
  replicas: 2
  # Adds workers while first attempts are late and the workers are busy, and removes workers that are not needed.
  autoscaling:
    # Needs KEDA, and a Prometheus that scrapes both the dispatcher and the kubelets' cAdvisor.
    enabled: false
    minReplicas: 2
    # Each worker may open DISPATCHER_DATABASE_CONNECTIONS. The notes of `helm install` give the total.
    maxReplicas: 4
    # First attempts are late if more than a tenth of them wait longer than this.
    firstAttemptSeconds: 1
    # Workers are busy above this use of CPU, on average. Keep it below the CPU that a worker can really get.
    busyCores: 0.6
    prometheus:
      # Such as http://prometheus-operated.monitoring:9090.
      url: ""
      # Label matchers for this installation's metrics, such as `job="webhooks"`, if Prometheus scrapes several.
      selector: ""
      # KEDA's own fields: a TriggerAuthentication as `{ name: prometheus }`, and further metadata such as `authModes`.
      authenticationRef: {}
      metadata: {}
    # Kubernetes' own field of a HorizontalPodAutoscaler. The metrics cover two minutes, so each step waits as long.
    behavior:
      scaleUp:
        policies: [{ type: Percent, value: 100, periodSeconds: 120 }]
        stabilizationWindowSeconds: 60
      scaleDown:
        policies: [{ type: Pods, value: 1, periodSeconds: 120 }]
        stabilizationWindowSeconds: 600
  # For the probes alone.
  port: 8001
  # At least 30, so that deliveries in flight can finish.
  terminationGracePeriodSeconds: 40
  resources:
    requests: { cpu: 250m, memory: 256Mi }

# A hook that runs before each install and upgrade. If it fails, the release stops, and the job stays for
# `kubectl logs`. It does not stop the old pods: scale them to 0 before an upgrade that has a migration.
migrate:
  # How many times a failed migration is retried.
  backoffLimit: 3
  resources:
    requests: { cpu: 100m, memory: 192Mi }

# The forwarder of docs/guides/use-the-outbox.md.
outbox:
  # Runs the forwarder, which reads your product's database and emits to this release's `web`.
  enabled: false
  # A Secret with DISPATCHER_OUTBOX_DATABASE_URL and DISPATCHER_CLIENT_KEY.
  existingSecret: webhook-dispatcher-outbox
  # One is enough. A second forwarder duplicates no event.
  replicas: 1
  # At least 30, or the chart refuses it.
  terminationGracePeriodSeconds: 30
  resources:
    requests: { cpu: 50m, memory: 128Mi }

# The Service in front of `web`.
service:
  # ClusterIP is reachable only inside the cluster.
  type: ClusterIP
  # The port that your product and the ingress call, in plain HTTP.
  port: 80

ingress:
  # Exposes every path, including the API and the staff console, and sets DISPATCHER_TRUSTED_PROXIES to 1.
  # If a load balancer also adds to X-Forwarded-For, set that variable to 2 under `settings`.
  enabled: false
  # The public host name, which an enabled ingress requires.
  host: ""
  # The cluster's default IngressClass, if empty.
  className: ""
  # The Secret with the host's certificate. Leave it empty if TLS ends before the ingress.
  tlsSecretName: ""
  # For your ingress controller. Let it accept bodies of 10 MiB, or 32 MiB to import a large OpenAPI document.
  annotations: {}

# The rest applies to every pod.

# The account must exist before the release, since the migration uses it. Its token is not mounted.
serviceAccountName: ""
# Added to each pod's metadata.
podAnnotations: {}
podLabels: {}
# Kubernetes' own scheduling fields. The chart already spreads each deployment's pods over nodes where it can.
nodeSelector: {}
tolerations: []
affinity: {}
# 10001 is the image's own user.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
# For each container. The root can be read-only because the chart mounts an empty /tmp.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
