rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: retries rise after half an hour
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",policy="api",kind="successful_without_retry"}', values: "0+900x60"}
      - {series: 'httpretry_calls_total{job="app",policy="api",kind="successful_with_retry"}', values: "0+10x29 300+100x30"}
    alert_rule_test:
      - {eval_time: 30m, alertname: HTTPRetryRetriesRising}
      - eval_time: 55m
        alertname: HTTPRetryRetriesRising
        exp_alerts:
          - exp_labels: {job: app, policy: api, severity: warning}
            exp_annotations: {summary: 10% of calls under policy api succeed only after a retry}

  - name: the budget refuses once, and later for good
    interval: 1m
    input_series:
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0 0 0 50+0x17 60+60x20"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="permanent"}', values: "0+60x40"}
    alert_rule_test:
      - {eval_time: 9m, alertname: HTTPRetryBudgetRefusing}
      - eval_time: 30m
        alertname: HTTPRetryBudgetRefusing
        exp_alerts:
          - exp_labels: {job: app, policy: api, severity: critical}
            exp_annotations: {summary: "The budget of policy api is refusing retries: a host is down or overloaded"}

  - name: calls fail after retries; 404s and a quiet client do not count
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",policy="api",kind="successful_without_retry"}', values: "0+950x30"}
      - {series: 'httpretry_calls_total{job="app",policy="api",kind="failed_with_retry"}', values: "0+50x30"}
      - {series: 'httpretry_calls_total{job="app",policy="lookups",kind="failed_without_retry"}', values: "0+500x30"}
      - {series: 'httpretry_calls_total{job="app",policy="quiet",kind="failed_with_retry"}', values: "0+0.5x30"}
    alert_rule_test:
      - eval_time: 20m
        alertname: HTTPRetryCallsFailing
        exp_alerts:
          - exp_labels: {job: app, policy: api, severity: critical}
            exp_annotations: {summary: 5% of calls under policy api fail even after retries}
