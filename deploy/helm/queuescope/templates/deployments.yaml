{{- range $service, $port := dict "api" 8555 "ingest" 8556 "sampler" 8557 }}
{{- $values := get $.Values $service }}
{{- $self := list $ $service }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "queuescope.name" $ }}-{{ $service }}
  labels: {{- include "queuescope.labels" $self | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  # Redis keeps no events. Ingest is ready only once subscribed, so no old pod stops before a new one listens.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "queuescope.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "queuescope.labels" $self | nindent 8 }}
      annotations: {{ toJson $.Values.pod.annotations }}
    spec:
      automountServiceAccountToken: false
      # Service links are QUEUESCOPE_* variables that are not settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      {{- with $.Values.pod.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson $.Values.pod.nodeSelector }}
      tolerations: {{ toJson $.Values.pod.tolerations }}
      volumes: {{ toJson $.Values.pod.volumes }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "queuescope.selector" $self | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $service }}
          image: {{ printf "%s-%s:%s" $.Values.image.prefix $service ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          env: {{- include "queuescope.environment" $ | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ $port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          # Not /readyz: a restart cures no outage of the broker or the database, and loses buffered events.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- if eq $service "api" }}
          # Requests keep arriving until every node has dropped the endpoint.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          resources: {{ toJson $values.resources }}
          volumeMounts: {{ toJson $.Values.pod.volumeMounts }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
{{- end }}
