{{/* A container's `env` and `envFrom`. It takes a list: the chart's context, and a component. */}}
{{- define "dispatcher.environment" -}}
{{- $root := first . }}
{{- $values := $root.Values }}
{{- $plain := dict }}
{{- $secret := $values.existingSecret }}
{{- $needed := list "DATABASE_URL" "REDIS_URL" "DISPATCHER_SECRET_KEY" }}
{{- if eq (last .) "outbox" }}
  {{- $secret = $values.outbox.existingSecret }}
  {{- $needed = list "DISPATCHER_OUTBOX_DATABASE_URL" "DISPATCHER_CLIENT_KEY" }}
  {{- $_ := set $plain "DISPATCHER_URL" (printf "http://%s-web:%d" (include "dispatcher.name" $root) (int $values.service.port)) }}
{{- else }}
  {{- $plain = dict "DISPATCHER_HOST" "0.0.0.0" "PORT" $values.web.port "WEB_CONCURRENCY" $values.web.processes "DISPATCHER_WORKER_PORT" $values.worker.port }}
  {{- with include "dispatcher.publicUrl" $root }}{{ $_ := set $plain "DISPATCHER_PUBLIC_URL" . }}{{ end }}
  {{- if $values.ingress.enabled }}{{ $_ := set $plain "DISPATCHER_TRUSTED_PROXIES" 1 }}{{ end }}
{{- end }}
{{- range $name, $value := $values.settings }}
  {{- if regexMatch "^(DATABASE_URL|REDIS_URL|.*_(KEY|SECRETS?|PASSWORD|SMTP_URL|DATABASE_URL))$" $name }}
    {{- fail (printf "settings.%s is a secret. Put it into the Secret that existingSecret names." $name) }}
  {{- else if has $name (list "PORT" "DISPATCHER_WORKER_PORT") }}
    {{- fail (printf "settings.%s would hide a port from the probes. Set web.port or worker.port." $name) }}
  {{- end }}
  {{- $_ := set $plain $name $value }}
{{- end }}
{{- range $values.extraEnv }}
  {{- $_ := unset $plain .name }}
  {{- $needed = without $needed .name }}
{{- end -}}
{{/* Optional here, since extraEnv may give all that is needed. The references below are not. */ -}}
envFrom:
  - secretRef: { name: {{ $secret | quote }}, optional: true }
env:
  {{- range $needed }}
  - name: {{ . }}
    valueFrom:
      secretKeyRef: { name: {{ $secret | quote }}, key: {{ . }} }
  {{- end }}
  {{- range $name, $value := $plain }}
  {{- if not (kindIs "invalid" $value) }}
  - name: {{ $name }}
    {{- if kindIs "slice" $value }}
    value: {{ join "," $value | quote }}
    {{- else }}
    {{- /* As JSON, since a large number would otherwise be written 1e+06. */}}
    value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
    {{- end }}
  {{- end }}
  {{- end }}
  {{- with $values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
