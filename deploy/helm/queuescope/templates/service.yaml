apiVersion: v1
kind: Service
metadata:
  name: {{ include "queuescope.name" . }}-api
  labels: {{- include "queuescope.labels" (list . "api") | nindent 4 }}
spec:
  selector: {{- include "queuescope.selector" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: 8555, targetPort: http}
