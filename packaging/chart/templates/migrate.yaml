apiVersion: batch/v1
kind: Job
metadata:
  {{- include "dispatcher.metadata" (list . "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A failed one stays until the next try, so that its log can be read.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: {{ int .Values.migrate.backoffLimit }}
  template: {{- include "dispatcher.pod" (list . "migrate") | nindent 4 }}
