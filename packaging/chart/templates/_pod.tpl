{{/* The pod of a component, which is also the name of its command. It takes a list: the chart's context, and that. */}}
{{- define "dispatcher.pod" -}}
{{- $values := (first .).Values }}
{{- $component := last . }}
{{- $own := get $values $component -}}
metadata:
  labels:
    {{- include "dispatcher.selector" . | nindent 4 }}
    {{- with $values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if eq $component "migrate" }}
  restartPolicy: Never
  {{- else }}
  terminationGracePeriodSeconds: {{ int $own.terminationGracePeriodSeconds }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "dispatcher.selector" . | nindent 10 }}
  {{- end }}
  # A Service named dispatcher-worker would otherwise set DISPATCHER_WORKER_PORT, to a URL.
  enableServiceLinks: false
  automountServiceAccountToken: false
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- range $name, $value := merge (dict "imagePullSecrets" $values.image.pullSecrets) (pick $values "serviceAccountName" "nodeSelector" "tolerations" "affinity") }}
  {{- if $value }}
  {{ $name }}: {{- toYaml $value | nindent 4 }}
  {{- end }}
  {{- end }}
  volumes:
    - { name: tmp, emptyDir: {} }
    {{- with $values.extraVolumes }}{{ toYaml . | nindent 4 }}{{ end }}
  containers:
    - name: {{ $component }}
      image: {{ printf "%s:%s" $values.image.repository (toString ($values.image.tag | default (first .).Chart.AppVersion)) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: [{{ $component }}]
      {{- include "dispatcher.environment" . | nindent 6 }}
      securityContext: {{- toYaml $values.securityContext | nindent 8 }}
      resources: {{- toYaml $own.resources | nindent 8 }}
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
        {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $own.port }}
      ports:
        - { name: http, containerPort: {{ int . }} }
      startupProbe:
        httpGet: { path: /healthz, port: http }
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 60
      # Not /readyz: a process outlasts an outage of the database, and a restart could send results again.
      livenessProbe:
        httpGet: { path: /healthz, port: http }
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: { path: /readyz, port: http }
        periodSeconds: 5
        timeoutSeconds: 5
      {{- end }}
      {{- with $own.preStopSeconds }}
      lifecycle:
        preStop:
          exec: { command: [sleep, {{ int . | quote }}] }
      {{- end }}
{{- end }}
