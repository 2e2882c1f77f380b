# Each alert has an entry of the same name in docs/runbook.md. Every dispatcher reports the whole
# fleet, so its gauges are combined with min or max. Counters are summed.
groups:
  - name: sluice
    rules:
      - alert: SluiceDispatcherDown
        expr: absent(sluice_fleet_visible == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher is both scraped and in touch with NATS, so no intent is judged.
          runbook: docs/runbook.md#sluicedispatcherdown

      # Five missed heartbeats. The age is already a duration, so there is no `for`.
      - alert: SluiceWorkerDown
        expr: min by (worker) (sluice_worker_heartbeat_age_seconds) > 15
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.worker }} has gone silent without stopping cleanly.
          runbook: docs/runbook.md#sluiceworkerdown

      # A tier that was not served in the last day, and that no job waits for, is left out.
      - alert: SluiceTierWithoutWorkers
        expr: |
          max by (tier) (sluice_tier_workers) == 0
            and on (tier) (max_over_time(sluice_tier_workers[1d]) > 0 or sluice_queue_depth > 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is taking jobs of tier {{ $labels.tier }}.
          runbook: docs/runbook.md#sluicetierwithoutworkers

      - alert: SluiceBacklog
        expr: max by (tier) (sluice_queue_oldest_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs of tier {{ $labels.tier }} have been queued for {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#sluicebacklog

      - alert: SluiceSandboxFailures
        expr: sum by (instance) (increase(sluice_sandbox_failures_total[10m])) >= 3
        labels: {severity: critical}
        annotations:
          summary: Sandboxes are failing on {{ $labels.instance }}.
          runbook: docs/runbook.md#sluicesandboxfailures

      - alert: SluiceAuditLag
        expr: min(sluice_audit_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The audit record is {{ $value | humanizeDuration }} behind.
          runbook: docs/runbook.md#sluiceauditlag

      - alert: SluiceLedgerFilling
        expr: max(sluice_ledger_bytes / (sluice_ledger_limit_bytes > 0)) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The ledger is {{ $value | humanizePercentage }} full. When it is full, new intents are refused.
          runbook: docs/runbook.md#sluiceledgerfilling

      - alert: SluiceStaleApprovals
        expr: max(sluice_approvals_oldest_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: A job has awaited approval for {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#sluicestaleapprovals

      # At least 20 in ten minutes, and five times the rate of the six hours before.
      - alert: SluiceDenialSurge
        expr: |
          sum(increase(sluice_decisions_total{decision="deny"}[10m])) >= 20
            unless sum(rate(sluice_decisions_total{decision="deny"}[10m]))
              < 5 * sum(rate(sluice_decisions_total{decision="deny"}[6h] offset 10m))
        labels: {severity: warning}
        annotations:
          summary: Policy is denying far more intents than usual.
          runbook: docs/runbook.md#sluicedenialsurge
