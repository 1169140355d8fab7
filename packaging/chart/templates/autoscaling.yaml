{{- $scaling := .Values.worker.autoscaling }}
{{- if $scaling.enabled }}
{{- $name := printf "%s-worker" (include "dispatcher.name" .) }}
{{- if lt (int $scaling.minReplicas) 1 }}
  {{- fail "worker.autoscaling.minReplicas must be at least 1, since only a worker can measure a first attempt." }}
{{- else if lt (int $scaling.maxReplicas) (int $scaling.minReplicas) }}
  {{- fail "worker.autoscaling.maxReplicas must be at least minReplicas." }}
{{- else if or (le (float64 $scaling.busyCores) 0.0) (gt (float64 $scaling.busyCores) 0.8) }}
  {{- fail "worker.autoscaling.busyCores must be above 0 and at most 0.8, since a worker can use only one core." }}
{{- end }}
{{- $ours := printf "{%s}" $scaling.prometheus.selector }}
{{- /* Kubernetes cuts the start of a pod's name to 58 characters. */}}
{{- $pods := printf `{namespace="%s", container="worker", pod=~"%s.*"}` .Release.Namespace (printf "%s-" $name | trunc 58) }}
{{- $load := printf "avg(max by (pod) (rate(container_cpu_usage_seconds_total%s[2m]))) / %v" $pods $scaling.busyCores }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "dispatcher.metadata" (list . "worker") | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ $name }} }
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # KEDA's own prefix could make the name too long.
      name: {{ $name }}
      behavior: {{- toYaml $scaling.behavior | nindent 8 }}
  triggers:
    - type: prometheus
      # With `Value` and a threshold of 1, the query gives the factor by which the number of workers changes.
      metricType: Value
      {{- with $scaling.prometheus.authenticationRef }}
      authenticationRef: {{- toYaml . | nindent 8 }}
      {{- end }}
      metadata:
        serverAddress: {{ required "worker.autoscaling.prometheus.url is needed when autoscaling is enabled." $scaling.prometheus.url | quote }}
        threshold: "1"
        # Without metrics, KEDA then reports an error and keeps the workers. It would otherwise read 0.
        ignoreNullValues: "false"
        {{- range $key, $value := $scaling.prometheus.metadata }}
        {{ $key }}: {{ $value | quote }}
        {{- end }}
        # The first of three cases that holds:
        # - A worker is stalled. More would not help, and one that is stopped loses its unrecorded results.
        # - First attempts are late. The load says whether workers are the cause, and not an endpoint's limit.
        # - They are on time, or there are none. Workers are only removed, as far as the rest can do their work.
        query: |-
          (
            (vector(1) and max(increase(dispatcher_stalled_seconds_total{{ $ours }}[2m])) > 0)
            or (
              {{ $load }}
              and histogram_quantile(0.9, sum by (le) (max by (le, environment) (
                rate(dispatcher_first_attempt_delay_seconds_bucket{{ $ours }}[2m])
              ))) > {{ $scaling.firstAttemptSeconds }}
            )
            or clamp_max({{ $load }}, 1)
          ) and max(dispatcher_workers{{ $ours }})
{{- end }}
