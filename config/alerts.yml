# Prometheus alert rules for gateways and workers. Name this file under `rule_files`, and scrape them in jobs whose
# names start with "offramp". docs/dashboard.md lists the metrics.
groups:
  - name: offramp
    rules:
      - alert: OfframpDown
        expr: up{job=~"offramp.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: OfframpAlarm
        expr: offramp_alarm == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the alarm {{ $labels.name }}"
          description: Its status and its dashboard give the cause.

      - alert: OfframpResultsLost
        expr: increase(offramp_refused_by_broker_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker refuses results from {{ $labels.instance }}"
          description: Check the broker's ACL.

      - alert: OfframpSheddingInput
        expr: rate(offramp_shed_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} on {{ $labels.instance }} gets more input than it can classify"
          description: Send less, or use a smaller model.

      - alert: OfframpBadInput
        expr: >-
          rate(offramp_errors_total[15m])
          / (rate(offramp_errors_total[15m]) + rate(offramp_samples_total[15m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} on {{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its input"
          description: The dashboard shows the recent errors.

      - alert: OfframpNoInput
        expr: increase(offramp_samples_total[6h]) == 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.pipeline }} on {{ $labels.instance }} has classified nothing for hours"

      - alert: OfframpOutboxBacklog
        expr: offramp_outbox_samples > 100 and deriv(offramp_outbox_samples[15m]) >= 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} samples wait for the cloud on {{ $labels.instance }}"
          description: Check the uplink and the workers.

      - alert: OfframpLowAgreement
        expr: offramp_agreement_high_ratio < 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The cloud agrees with under 90% of confident answers of {{ $labels.pipeline }} on {{ $labels.instance }}"
          description: Record a trial, and calibrate or train on its export.

      - alert: OfframpBelowFloor
        expr: offramp_floor_holds == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The budget or the link holds {{ $labels.pipeline }} on {{ $labels.instance }} below its accuracy floor"

      - alert: OfframpBudgetNearlySpent
        expr: offramp_budget_spent_bytes / offramp_budget_bytes > 0.9 and offramp_budget_rationing == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has spent {{ $value | humanizePercentage }} of its budget"

      - alert: OfframpBatteryLow
        expr: offramp_battery_ratio < 0.15 unless offramp_battery_plugged == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The battery of {{ $labels.instance }} is at {{ $value | humanizePercentage }}"

      - alert: OfframpWorkerOverloaded
        expr: rate(offramp_worker_turned_away_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} turns requests away"
          description: Start another worker.

      - alert: OfframpWorkerFailing
        expr: rate(offramp_worker_failed_total[10m]) > 0.05 * rate(offramp_worker_answered_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} fails on more than one request in twenty"
