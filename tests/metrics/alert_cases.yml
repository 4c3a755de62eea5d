# For `promtool test rules`. Two replicas are scraped, and each alert still fires once.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="queuescope", instance="a"}', values: 0x30}
      - {series: 'up{job="queuescope", instance="b"}', values: 1x19 0x10}
      - {series: 'queuescope_sampler_up{job="queuescope", instance="a"}', values: 1x4 0x20}
      - {series: 'queuescope_sampler_up{job="queuescope", instance="b"}', values: 1x4 0x20}
      - {series: 'queuescope_ingest_lag_seconds{job="queuescope"}', values: 0x4 120x20}
      - {series: 'queuescope_alert_deliveries_failing{job="queuescope", channel="Pager"}', values: 0x4 1x20}
      - series: queuescope_incidents_open{job="queuescope", rule="Long wait", kind="queue_wait", queue="mail"}
        values: 0x4 1x20
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
    alert_rule_test:
      - {alertname: QueuescopeDown, eval_time: 19m, exp_alerts: []}
      - alertname: QueuescopeDown
        eval_time: 23m
        exp_alerts:
          - exp_labels: {job: queuescope, severity: critical}
            exp_annotations: {summary: "Queuescope's API or its database is down, or refuses the scrape's token."}
      - alertname: QueuescopeSamplerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: queuescope, severity: critical}
            exp_annotations: {summary: "No sampler is running, so Queuescope checks no alert rules."}
      - alertname: QueuescopeDeliveriesFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: queuescope, channel: Pager, severity: warning}
            exp_annotations: {summary: Notifications to Pager are failing.}
      - alertname: QueuescopeIngestBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: queuescope, severity: warning}
            exp_annotations: {summary: Ingest is 2m 0s behind.}
      - alertname: QueuescopeIncident
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: queuescope, rule: Long wait, kind: queue_wait, queue: mail, severity: warning}
            exp_annotations: {summary: Long wait on mail}
