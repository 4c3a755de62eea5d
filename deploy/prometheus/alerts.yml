# Every API replica reports the whole installation, so each rule takes the max over a job's instances.
groups:
  # What Queuescope cannot tell you through its own channels.
  - name: queuescope-itself
    rules:
      - alert: QueuescopeDown
        expr: max by (job) (up{job=~".*queuescope.*"}) == 0 or absent(up{job=~".*queuescope.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Queuescope's API or its database is down, or refuses the scrape's token.
      - alert: QueuescopeSamplerDown
        expr: max by (job) (queuescope_sampler_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No sampler is running, so Queuescope checks no alert rules.
      - alert: QueuescopeDeliveriesFailing
        expr: max by (job, channel) (queuescope_alert_deliveries_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Notifications to {{ $labels.channel }} are failing.
      - alert: QueuescopeIngestBehind
        expr: max by (job) (queuescope_ingest_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Ingest is {{ $value | humanizeDuration }} behind.

  # Queuescope's own rules, for Alertmanager. Leave this out if they have channels, or you hear twice.
  - name: queuescope-incidents
    rules:
      - alert: QueuescopeIncident
        expr: max by (job, rule, kind, queue) (queuescope_incidents_open) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }}{{ with $labels.queue }} on {{ . }}{{ end }}"
