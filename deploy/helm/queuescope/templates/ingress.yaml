{{- if .Values.ingress.enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "queuescope.name" . }}
  labels: {{- include "queuescope.labels" (list . "api") | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - hosts: [{{ quote $.Values.ingress.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote .Values.ingress.host }}
      http:
        paths:
          - path: {{ .Values.settings.url_prefix | default "" | trim | trimAll "/" | printf "/%s" | quote }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "queuescope.name" . }}-api
                port: {name: http}
{{- end }}
