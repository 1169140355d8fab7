{{- range $component := list "web" "worker" "outbox" }}
{{- $own := get $.Values $component }}
{{- $this := list $ $component }}
{{- if or (ne $component "outbox") $own.enabled }}
{{- $least := add 30 (int $own.preStopSeconds) }}
{{- if lt (int $own.terminationGracePeriodSeconds) $least }}
  {{- fail (printf "%s.terminationGracePeriodSeconds must be at least %d, or a deploy cuts requests short." $component $least) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "dispatcher.metadata" $this | nindent 2 }}
spec:
  {{- /* With an autoscaler, each upgrade would otherwise set the number back. */}}
  {{- if not (or (kindIs "invalid" $own.replicas) ($own.autoscaling).enabled) }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  selector:
    matchLabels: {{- include "dispatcher.selector" $this | nindent 6 }}
  template: {{- include "dispatcher.pod" $this | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "dispatcher.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "dispatcher.selector" $this | nindent 6 }}
{{- end }}
{{- end }}
