# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: one dispatcher is enough
    interval: 1m
    input_series:
      - {series: 'sluice_fleet_visible{instance="a"}', values: 1 1 0x10}
      - {series: 'sluice_fleet_visible{instance="b"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: SluiceDispatcherDown, eval_time: 5m}
      - alertname: SluiceDispatcherDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No dispatcher is both scraped and in touch with NATS, so no intent is judged.
              runbook: docs/runbook.md#sluicedispatcherdown

  - name: a worker is down when no dispatcher hears it
    interval: 1m
    input_series:
      - {series: 'sluice_worker_heartbeat_age_seconds{instance="a", worker="dead"}', values: 2 1 40 100}
      - {series: 'sluice_worker_heartbeat_age_seconds{instance="b", worker="dead"}', values: 2 1 40 100}
      - {series: 'sluice_worker_heartbeat_age_seconds{instance="a", worker="well"}', values: 2 1 40 100}
      - {series: 'sluice_worker_heartbeat_age_seconds{instance="b", worker="well"}', values: 2 1 3 2}
    alert_rule_test:
      - {alertname: SluiceWorkerDown, eval_time: 1m}
      - alertname: SluiceWorkerDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, worker: dead}
            exp_annotations:
              summary: Worker dead has gone silent without stopping cleanly.
              runbook: docs/runbook.md#sluiceworkerdown

  - name: a tier matters if it was served or is waited for
    interval: 1m
    input_series:
      - {series: 'sluice_tier_workers{tier="low"}', values: 1 0 1x10}
      - {series: 'sluice_tier_workers{tier="medium"}', values: 0x10}
      - {series: 'sluice_tier_workers{tier="high"}', values: 1x4 0x10}
      - {series: 'sluice_tier_workers{tier="host"}', values: 0x10}
      - {series: 'sluice_queue_depth{tier="medium"}', values: 0x4 3x10}
      - {series: 'sluice_queue_depth{tier="host"}', values: 0x10}
    alert_rule_test:
      - {alertname: SluiceTierWithoutWorkers, eval_time: 4m}
      - alertname: SluiceTierWithoutWorkers
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, tier: high}
            exp_annotations:
              summary: No worker is taking jobs of tier high.
              runbook: docs/runbook.md#sluicetierwithoutworkers
          - exp_labels: {severity: critical, tier: medium}
            exp_annotations:
              summary: No worker is taking jobs of tier medium.
              runbook: docs/runbook.md#sluicetierwithoutworkers

  - name: a backlog must last
    interval: 1m
    input_series:
      - {series: 'sluice_queue_oldest_seconds{tier="low"}', values: 0 60 120 180 0x10}
      - {series: 'sluice_queue_oldest_seconds{tier="medium"}', values: 0+60x10}
    alert_rule_test:
      - {alertname: SluiceBacklog, eval_time: 4m}
      - alertname: SluiceBacklog
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, tier: medium}
            exp_annotations:
              summary: Jobs of tier medium have been queued for 9m 0s.
              runbook: docs/runbook.md#sluicebacklog

  - name: one failed sandbox is no alert
    interval: 1m
    input_series:
      - {series: 'sluice_sandbox_failures_total{instance="once", stage="run"}', values: 0x10 1x20}
      - {series: 'sluice_sandbox_failures_total{instance="often", stage="build"}', values: 0x10 2x20}
      - {series: 'sluice_sandbox_failures_total{instance="often", stage="run"}', values: 0x10 2x20}
    alert_rule_test:
      - alertname: SluiceSandboxFailures
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: often}
            exp_annotations:
              summary: Sandboxes are failing on often.
              runbook: docs/runbook.md#sluicesandboxfailures
      - {alertname: SluiceSandboxFailures, eval_time: 25m}

  - name: ClickHouse is away, and the ledger fills
    interval: 1m
    input_series:
      - {series: sluice_audit_lag_seconds, values: 0+60x20}
      - {series: sluice_ledger_bytes, values: 0+6x15 90x5}
      - {series: sluice_ledger_limit_bytes, values: 100x20}
    alert_rule_test:
      - {alertname: SluiceAuditLag, eval_time: 8m}
      - alertname: SluiceAuditLag
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The audit record is 12m 0s behind.
              runbook: docs/runbook.md#sluiceauditlag
      - {alertname: SluiceLedgerFilling, eval_time: 12m}
      - alertname: SluiceLedgerFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The ledger is 90% full. When it is full, new intents are refused.
              runbook: docs/runbook.md#sluiceledgerfilling

  - name: an approval goes stale, and is then given
    interval: 1m
    input_series:
      - {series: sluice_approvals_oldest_seconds, values: 0+60x20 0}
    alert_rule_test:
      - {alertname: SluiceStaleApprovals, eval_time: 14m}
      - alertname: SluiceStaleApprovals
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A job has awaited approval for 20m 0s.
              runbook: docs/runbook.md#sluicestaleapprovals
      - {alertname: SluiceStaleApprovals, eval_time: 21m}

  - name: steady denials are no surge
    interval: 1m
    input_series:
      - {series: 'sluice_decisions_total{decision="deny"}', values: 0+3x400 1250+50x10}
      - {series: 'sluice_decisions_total{decision="allow"}', values: 0+500x411}
    alert_rule_test:
      - {alertname: SluiceDenialSurge, eval_time: 400m}
      - alertname: SluiceDenialSurge
        eval_time: 410m
        exp_alerts: &surge
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Policy is denying far more intents than usual.
              runbook: docs/runbook.md#sluicedenialsurge

  - name: a surge needs no history, but does need numbers
    interval: 1m
    input_series:
      - {series: 'sluice_decisions_total{decision="deny"}', values: 0 1 2 3 40}
    alert_rule_test:
      - {alertname: SluiceDenialSurge, eval_time: 3m}
      - {alertname: SluiceDenialSurge, eval_time: 4m, exp_alerts: *surge}
