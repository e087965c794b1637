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

  - name: a few calls fail among many 404s; a quiet client and one burst do not count
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",policy="api",kind="successful_without_retry"}', values: "0+450x30"}
      - {series: 'httpretry_calls_total{job="app",policy="api",kind="failed_without_retry"}', values: "0+550x30"}
      - {series: 'httpretry_failures_total{job="app",policy="api",cause="404"}', values: "_ 500+500x29"}
      - {series: 'httpretry_failures_total{job="app",policy="api",cause="408"}', values: "_ 20+20x29"}
      - {series: 'httpretry_failures_total{job="app",policy="api",cause="500"}', values: "_ 30+30x29"}
      - {series: 'httpretry_calls_total{job="app",policy="quiet",kind="failed_with_retry"}', values: "0+0.5x30"}
      - {series: 'httpretry_failures_total{job="app",policy="quiet",cause="503"}', values: "0+0.5x30"}
      - {series: 'httpretry_calls_total{job="app",policy="burst",kind="failed_with_retry"}', values: "1+0x14 500+0x15"}
      - {series: 'httpretry_failures_total{job="app",policy="burst",cause="503"}', values: "1+0x14 500+0x15"}
    alert_rule_test:
      - eval_time: 20m
        alertname: HTTPRetryCallsFailing
        exp_alerts:
          - exp_labels: {job: app, policy: api, severity: critical}
            exp_annotations: {summary: 5% of calls under policy api are failing}

  # In each test below, calls succeed for 5 minutes, and then all fail. The input is
  # what the library emits: "go test ./deploy" checks that, and prints any new lines.
  - name: a hang, until the deadline
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="timeout",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="deadline"}', values: "_x5 10+10x14"}
    alert_rule_test: &callsFail
      - {eval_time: 4m, alertname: HTTPRetryCallsFailing}
      - eval_time: 12m
        alertname: HTTPRetryCallsFailing
        exp_alerts:
          - exp_labels: {job: app, policy: api, severity: critical}
            exp_annotations: {summary: 100% of calls under policy api are failing}

  - name: a hang, until Client.Timeout
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="timeout",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="deadline"}', values: "_x5 10+10x14"}
    alert_rule_test: *callsFail

  - name: a 500
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="500",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="permanent"}', values: "_x5 10+10x14"}
    alert_rule_test: *callsFail

  - name: an unknown host
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="unknown_host",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="permanent"}', values: "_x5 10+10x14"}
    alert_rule_test: *callsFail

  - name: a POST that gets a 503
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="503",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="unsafe"}', values: "_x5 10+10x14"}
    alert_rule_test: *callsFail

  - name: a GET that gets a 503
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="503",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="attempts"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
    alert_rule_test: *callsFail

  - name: ErrThrottled
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 9+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 51+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="throttled",policy="api"}', values: "_x5 9+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="throttled"}', values: "_x5 9+10x14"}
    alert_rule_test: *callsFail

  - name: a 403 that is a rate limit
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="403",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="deadline"}', values: "_x5 10+10x14"}
    alert_rule_test: *callsFail

  - name: a body that breaks
    interval: 1m
    input_series:
      - {series: 'httpretry_body_failures_total{job="app",cause="connection",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
    alert_rule_test:
      - {eval_time: 12m, alertname: HTTPRetryCallsFailing}
      - eval_time: 12m
        alertname: HTTPRetryBodiesFailing
        exp_alerts:
          - exp_labels: {job: app, policy: api, severity: critical}
            exp_annotations: {summary: 100% of responses under policy api break or stall in the body}

  - name: a 404
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="404",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="permanent"}', values: "_x5 10+10x14"}
    promql_expr_test: &noAlertEver
      - {eval_time: 19m, expr: "count_over_time(ALERTS[20m])", exp_samples: []}

  - name: a caller that cancels
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="canceled",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="canceled"}', values: "_x5 10+10x14"}
    promql_expr_test: *noAlertEver

  - name: a permanent error in a Retrier
    interval: 1m
    input_series:
      - {series: 'httpretry_calls_total{job="app",kind="failed_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="failed_without_retry",policy="api"}', values: "0+0x4 10+10x14"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_with_retry",policy="api"}', values: "0+0x19"}
      - {series: 'httpretry_calls_total{job="app",kind="successful_without_retry",policy="api"}', values: "10+10x4 50+0x14"}
      - {series: 'httpretry_failures_total{job="app",cause="permanent",policy="api"}', values: "_x5 10+10x14"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="budget"}', values: "0+0x19"}
      - {series: 'httpretry_stops_total{job="app",policy="api",reason="permanent"}', values: "_x5 10+10x14"}
    promql_expr_test: *noAlertEver
