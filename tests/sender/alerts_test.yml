rule_files: [../../monitoring/alerts.yml]
tests:
  - name: a healthy installation raises nothing
    interval: 1m
    input_series:
      - {series: dispatcher_workers, values: 2x60}
      - {series: dispatcher_redis_up, values: 1x60}
      - {series: dispatcher_backlog, values: 5+1x60}
      - {series: 'dispatcher_attempts_total{outcome="succeeded"}', values: 0+600x60}
      - {series: 'dispatcher_attempts_total{outcome="retry"}', values: 0+60x60}
      - {series: 'dispatcher_attempts_total{outcome="failed"}', values: 0x60}
      - {series: 'dispatcher_receiver_received_total{source="a"}', values: 0+100x60}
      - {series: 'dispatcher_receiver_rejected_total{source="a", reason="stale"}', values: 0+1x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}
  - name: lost workers, failing attempts and rejections each raise theirs
    interval: 1m
    input_series:
      - {series: dispatcher_workers, values: 0x60}
      - {series: dispatcher_redis_up, values: 1x60}
      - {series: 'dispatcher_attempts_total{outcome="succeeded"}', values: 0+60x60}
      - {series: 'dispatcher_attempts_total{outcome="retry"}', values: 0+600x60}
      - {series: 'dispatcher_receiver_received_total{source="a"}', values: 0+100x60}
      - {series: 'dispatcher_receiver_rejected_total{source="a", reason="stale"}', values: 0+50x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="DispatcherNoWorkers"}', value: 1}
          - {labels: '{alertname="DispatcherAttemptsFailing"}', value: 1}
          - {labels: '{alertname="ReceiverRejecting"}', value: 1}
  - name: a full Redis is not taken for a lack of workers
    interval: 1m
    input_series:
      - {series: dispatcher_workers, values: 0x10}
      - {series: dispatcher_redis_up, values: 1x10}
      - {series: dispatcher_redis_writable, values: 0x10}
      - {series: dispatcher_redis_full, values: 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DispatcherRedisFull"}', value: 1}
  - name: nor is a replica
    interval: 1m
    input_series:
      - {series: dispatcher_workers, values: 0x10}
      - {series: dispatcher_redis_up, values: 1x10}
      - {series: dispatcher_redis_writable, values: 0x10}
      - {series: dispatcher_redis_full, values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DispatcherRedisReadOnly"}', value: 1}
  - name: one shard of a cluster is down, and then all of them
    interval: 1m
    input_series:
      - {series: dispatcher_workers, values: 1x21}
      - {series: 'dispatcher_redis_shard_up{shard="0"}', values: 1x10 0x10}
      - {series: 'dispatcher_redis_shard_up{shard="1"}', values: 0x21}
      - {series: dispatcher_redis_up, values: 1x10 0x10}
      - {series: dispatcher_redis_writable, values: 1x10 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DispatcherRedisShardDown"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DispatcherRedisDown"}', value: 1}
  - name: workers make no partition
    interval: 1m
    input_series:
      - {series: dispatcher_workers, values: 2x40}
      - {series: dispatcher_log_partitions_ahead_seconds, values: 0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DispatcherNoPartition"}', value: 1}
  - name: a stalled worker says so through Redis
    interval: 1m
    input_series:
      - {series: dispatcher_workers, values: 2x10}
      - {series: dispatcher_workers_stalled, values: 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DispatcherWorkerStalled"}', value: 1}
  - name: or through the database
    interval: 1m
    input_series:
      - {series: dispatcher_workers, values: 1x10}
      - {series: dispatcher_stalled_seconds_total, values: 0+60x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DispatcherWorkerStalled"}', value: 1}
