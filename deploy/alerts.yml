# Prometheus alert rules for surehop. docs/runbook.md has a section for each.
groups:
  - name: surehop
    rules:
      - alert: SurehopBacklogOld
        expr: max by (outbox) (surehop_outbox_backlog_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Rows in {{ $labels.outbox }} have waited for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#surehopbacklogold

      # Only NaN differs from itself.
      - alert: SurehopOutboxUnreadable
        expr: count by (outbox) (surehop_outbox_backlog_rows != surehop_outbox_backlog_rows)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.outbox }} cannot be counted, so its alerts are blind"
          runbook: docs/runbook.md#surehopoutboxunreadable

      - alert: SurehopRowsParked
        expr: max by (outbox) (surehop_outbox_parked_rows) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rows in {{ $labels.outbox }} are parked"
          runbook: docs/runbook.md#surehoprowsparked

      # A relay that died exports nothing, so the rule remembers each outbox for a day.
      - alert: SurehopNoActiveRelay
        expr: >
          (max by (outbox) (max_over_time(surehop_outbox_relay_active[1d]))
          unless max by (outbox) (surehop_outbox_relay_active * surehop_outbox_relay_ready) == 1)
          or absent(max_over_time(surehop_outbox_relay_active[1d]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No relay is sending the outbox {{ $labels.outbox }}"
          runbook: docs/runbook.md#surehopnoactiverelay

      - alert: SurehopSchedulesLate
        expr: max by (outbox) (surehop_outbox_schedule_lag_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A schedule of {{ $labels.outbox }} is {{ $value | humanizeDuration }} overdue"
          runbook: docs/runbook.md#surehopscheduleslate

      - alert: SurehopLogLagging
        expr: max by (outbox) (surehop_outbox_log_lag_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The database's log for {{ $labels.outbox }} is read {{ $value | humanizeDuration }} behind"
          runbook: docs/runbook.md#surehoploglagging

      - alert: SurehopDeadLettersGrowing
        expr: >
          max by (queue) (surehop_queue_dead_letters - min_over_time(surehop_queue_dead_letters[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has grown by {{ $value }} in 15 minutes"
          runbook: docs/runbook.md#surehopdeadlettersgrowing

      - alert: SurehopKeysHeld
        expr: max by (queue) (surehop_held_keys_parked) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} keys of {{ $labels.queue }} wait for an operator"
          runbook: docs/runbook.md#surehopkeysheld

      - alert: SurehopQueueDeep
        expr: max by (queue) (surehop_queue_messages) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages wait in {{ $labels.queue }}"
          runbook: docs/runbook.md#surehopqueuedeep

      - alert: SurehopQueuesUnreadable
        expr: surehop_queues_readable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The console cannot count the queues, so their alerts are blind
          runbook: docs/runbook.md#surehopqueuesunreadable
