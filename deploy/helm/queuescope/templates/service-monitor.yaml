{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "queuescope.name" . }}
  labels: {{ include "queuescope.labels" (list . "api") | fromYaml | merge (deepCopy .Values.serviceMonitor.labels) | toJson }}
spec:
  selector:
    matchLabels: {{- include "queuescope.selector" (list . "api") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {{ toJson .Values.viewerToken }}
      # Every replica reports the whole installation. Making their targets equal leaves one, so sums stay right.
      relabelings:
        - {action: replace, targetLabel: __address__, replacement: {{ include "queuescope.apiAddress" . | quote }}}
        - {action: labeldrop, regex: pod|container}
{{- end }}
