# Each share is of one policy's calls. The least counts keep a quiet client's odd
# failure from paging anyone.
#
# A series with a cause or a reason appears only at its first count. The rules
# therefore select series, and never add or subtract them: arithmetic with a missing
# series has no result.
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

      # The first half counts every failure but the caller's own: a cancellation, a
      # permanent error, or a 4xx other than 408 and 429. The second half finds a 4xx
      # that the policy takes for transient, such as GitHub's 403 for a rate limit.
      - alert: HTTPRetryCallsFailing
        expr: |
          (
            sum by (job, policy) (
              increase(httpretry_failures_total{cause!~"4..|canceled|permanent"}[5m])
              or increase(httpretry_failures_total{cause=~"408|429"}[5m])
            ) >= 5
          ) / sum by (job, policy) (increase(httpretry_calls_total[5m])) > 0.01
          or
          (
            sum by (job, policy) (increase(httpretry_stops_total{reason!~"permanent|canceled"}[5m])) >= 5
          ) / sum by (job, policy) (increase(httpretry_calls_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls under policy {{ $labels.policy }} are failing"

      # These calls count as successful, since their headers arrived.
      - alert: HTTPRetryBodiesFailing
        expr: |
          (sum by (job, policy) (increase(httpretry_body_failures_total[5m])) >= 5)
            / sum by (job, policy) (increase(httpretry_calls_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of responses under policy {{ $labels.policy }} break or stall in the body"
