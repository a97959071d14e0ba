# For `promtool test rules`. In each case one series is in trouble and one is not.
rule_files: [../../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'surehop_outbox_backlog_age_seconds{outbox="bad"}', values: 0+60x20}
      - {series: 'surehop_outbox_backlog_age_seconds{outbox="good"}', values: 1+0x20}
      - {series: 'surehop_outbox_backlog_rows{outbox="bad"}', values: NaN+0x20}
      - {series: 'surehop_outbox_backlog_rows{outbox="good"}', values: 3+0x20}
      - {series: 'surehop_outbox_log_lag_seconds{outbox="bad"}', values: 0+60x20}
      - {series: 'surehop_outbox_log_lag_seconds{outbox="good"}', values: 2+0x20}
      - {series: 'surehop_outbox_schedule_lag_seconds{outbox="bad"}', values: 0+60x20}
      - {series: 'surehop_outbox_schedule_lag_seconds{outbox="good"}', values: 0+0x20}
      - {series: 'surehop_outbox_parked_rows{outbox="bad"}', values: 1+0x20}
      - {series: 'surehop_outbox_parked_rows{outbox="good"}', values: 0+0x20}
      - {series: 'surehop_outbox_relay_active{outbox="bad"}', values: 1 1 stale}
      - {series: 'surehop_outbox_relay_ready{outbox="bad"}', values: 1 1 stale}
      - {series: 'surehop_outbox_relay_active{outbox="good"}', values: 1+0x20}
      - {series: 'surehop_outbox_relay_ready{outbox="good"}', values: 1+0x20}
      - {series: 'surehop_queue_dead_letters{queue="bad"}', values: 0+1x20}
      - {series: 'surehop_queue_dead_letters{queue="good"}', values: 7+0x20}
      - {series: 'surehop_held_keys_parked{queue="bad"}', values: 1+0x20}
      - {series: 'surehop_held_keys_parked{queue="good"}', values: 0+0x20}
      - {series: 'surehop_queue_messages{queue="bad"}', values: 20000+0x20}
      - {series: 'surehop_queue_messages{queue="good"}', values: 5+0x20}
      - {series: 'surehop_queues_readable{queue="bad"}', values: 0+0x20}
      - {series: 'surehop_queues_readable{queue="good"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (outbox, queue) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{outbox="bad"}', value: 6}
          - {labels: '{queue="bad"}', value: 4}
