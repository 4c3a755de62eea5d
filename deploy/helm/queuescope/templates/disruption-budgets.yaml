{{- range $service := list "api" "ingest" "sampler" }}
{{- /* On a single replica, a budget would block every node drain. */}}
{{- if gt (int (get $.Values $service).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "queuescope.name" $ }}-{{ $service }}
  labels: {{- include "queuescope.labels" (list $ $service) | nindent 4 }}
spec:
  minAvailable: 1
  selector:
    matchLabels: {{- include "queuescope.selector" (list $ $service) | nindent 6 }}
{{- end }}
{{- end }}
