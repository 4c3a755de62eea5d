{{- if .Values.autoscalers }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ include "queuescope.name" . }}
  labels: {{- include "queuescope.labels" (list . "autoscaler") | nindent 4 }}
spec:
  secretTargetRef:
    - {parameter: token, name: {{ quote .Values.viewerToken.name }}, key: {{ quote .Values.viewerToken.key }}}
{{- end }}
{{- range .Values.autoscalers }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ quote .deployment }}
  labels: {{- include "queuescope.labels" (list $ "autoscaler") | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ quote .deployment }}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  triggers:
    - type: metrics-api
      metadata:
        url: http://{{ include "queuescope.apiAddress" $ }}/api/queues/{{ urlquery .queue | replace "+" "%20" }}/backlog
        valueLocation: outstanding
        targetValue: {{ int .tasksPerReplica | quote }}
        authMode: bearer
      authenticationRef:
        name: {{ include "queuescope.name" $ }}
{{- end }}
