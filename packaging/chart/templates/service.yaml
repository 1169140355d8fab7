apiVersion: v1
kind: Service
metadata: {{- include "dispatcher.metadata" (list . "web") | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "dispatcher.selector" (list . "web") | nindent 4 }}
  ports:
    - { name: http, port: {{ int .Values.service.port }}, targetPort: http }
