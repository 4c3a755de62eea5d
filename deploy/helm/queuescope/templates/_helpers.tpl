{{/* Short enough that "-sampler" still fits in a DNS label. */}}
{{- define "queuescope.name" -}}
{{- $name := contains "queuescope" .Release.Name | ternary .Release.Name (printf "%s-queuescope" .Release.Name) -}}
{{- $name | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{/* Takes (list $ "api"). */}}
{{- define "queuescope.selector" -}}
app.kubernetes.io/name: queuescope
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ "api"). */}}
{{- define "queuescope.labels" -}}
{{ include "queuescope.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "queuescope.apiAddress" -}}
{{ include "queuescope.name" . }}-api.{{ .Release.Namespace }}.svc:8555
{{- end }}

{{- define "queuescope.environment" -}}
{{- range $name, $secret := .Values.secretSettings }}
- name: QUEUESCOPE_{{ upper $name }}
  valueFrom:
    secretKeyRef: {{ toJson $secret }}
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- if kindIs "invalid" $value }}
{{- /* null leaves the default. */}}
{{- else if has $name (list "broker_url" "broker_password" "database_url" "admin_token" "bus_url" "rabbitmq_management_url" "result_backend" "oidc_client_secret") }}
{{- fail (printf "settings.%s can hold a password. Put it in a Secret, and name that in secretSettings.%s." $name $name) }}
{{- else if has $name (list "host" "port") }}
{{- fail (printf "settings.%s is set by the chart. Remove it." $name) }}
{{- else }}
- name: QUEUESCOPE_{{ upper $name }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
{{- end }}
