# Each share is of one policy's calls. The counts keep a quiet client's odd
# failure from paging anyone.
groups:
  - name: httpretry
    rules:
      - alert: HTTPRetryRetriesRising
        expr: |
          sum by (job, policy) (rate(httpretry_calls_total{kind="successful_with_retry"}[10m]))
            / sum by (job, policy) (rate(httpretry_calls_total[10m])) > 0.05
          and sum by (job, policy) (increase(httpretry_calls_total{kind="successful_with_retry"}[10m])) >= 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls under policy {{ $labels.policy }} succeed only after a retry"

      - alert: HTTPRetryBudgetRefusing
        expr: sum by (job, policy) (rate(httpretry_stops_total{reason="budget"}[2m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The budget of policy {{ $labels.policy }} is refusing retries: a host is down or overloaded"

      - alert: HTTPRetryCallsFailing
        expr: |
          sum by (job, policy) (rate(httpretry_calls_total{kind="failed_with_retry"}[5m]))
            / sum by (job, policy) (rate(httpretry_calls_total[5m])) > 0.01
          and sum by (job, policy) (increase(httpretry_calls_total{kind="failed_with_retry"}[5m])) >= 5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls under policy {{ $labels.policy }} fail even after retries"
