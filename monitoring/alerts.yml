# Every process reports the same totals, so these rules take the `max` over instances, never the `sum`.
# Each description says what to do. `scripts/docs` copies it into the manual.
groups:
  - name: dispatcher
    rules:
      - alert: DispatcherUnreachable
        expr: absent(dispatcher_workers)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The dispatcher's metrics cannot be scraped: its web processes or its database are down."
          description: >-
            If `/readyz` responds with 503, bring the database back. If `/readyz` passes, check `web` and the
            scraper's API key.
      - alert: DispatcherDatabaseUnwritable
        expr: max(dispatcher_database_writable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The database takes no writes, so every emit is refused."
          description: >-
            Free or grow the database's disk, or check that `DATABASE_URL` leads to the primary. Once the
            database takes writes again, the dispatcher resumes without a restart.
      - alert: DispatcherNoWorkers
        expr: max(dispatcher_workers) == 0 and max(dispatcher_redis_up) == 1 unless max(dispatcher_redis_writable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker is running, so nothing is being sent."
          description: >-
            Start a worker, and read the log of the worker that stopped. No event is lost while no worker
            runs.
      - alert: DispatcherWorkerStalled
        expr: max(dispatcher_workers_stalled) > 0 or max(increase(dispatcher_stalled_seconds_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A worker is running but makes no progress."
          description: >-
            Find `worker_stalled` in the worker's log; the lines before it name the server that is failing. If
            the database and Redis are both healthy, report the `worker_fault` line and restart the worker.
      - alert: DispatcherRedisFull
        expr: max(dispatcher_redis_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis has reached its maxmemory. Events are accepted, and wait until Redis has room."
          description: >-
            Raise `maxmemory`, or remove other data from this Redis. Workers resume sending by themselves once
            Redis works.
      - alert: DispatcherRedisReadOnly
        expr: max(dispatcher_redis_writable) == 0 and max(dispatcher_redis_up) == 1 and max(dispatcher_redis_full) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Redis refuses writes. Events are accepted, and wait until Redis takes writes again."
          description: >-
            Check that `REDIS_URL` leads to the primary, and that Redis can write its snapshots.
      - alert: DispatcherRedisDown
        expr: max(dispatcher_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Redis does not answer. Events are accepted, and wait until Redis is back."
          description: >-
            Start Redis, which needs none of its old data. Workers resume sending by themselves once Redis
            works.
      - alert: DispatcherRedisShardDown
        expr: min(dispatcher_redis_shard_up) == 0 and max(dispatcher_redis_writable) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A part of the Redis Cluster does not work. Its customers' events are accepted, and wait."
          description: >-
            Run `dispatcher status`, which names the node and its fault. Start or replace the node, which needs
            none of its old data. If a slot is stuck in a move, run `redis-cli --cluster fix`.
      - alert: DispatcherNoPartition
        expr: max(dispatcher_log_partitions_ahead_seconds) == 0 and max(dispatcher_workers) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The log has no partition for the present. Events are accepted, and will be deleted row by row."
          description: Run `dispatcher doctor`, which says what keeps the workers from making partitions.
      - alert: DispatcherNotSending
        expr: max(delta(dispatcher_backlog[15m])) > 0 and max(rate(dispatcher_attempts_total[15m])) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The backlog is growing and no attempt is being made."
          description: >-
            Run `dispatcher status`, and check whether all sending is paused, or whether a paused endpoint
            gets all of the traffic. A `delivery_postponed` line in the log means that the egress proxy is
            down, or that the worker has run out of open files.
      - alert: DispatcherSlowFirstAttempts
        expr: >-
          histogram_quantile(0.5, max by (le) (rate(dispatcher_first_attempt_delay_seconds_bucket[10m]))) > 15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most events wait more than 15 seconds for their first attempt."
          description: >-
            If the workers or the database are busy, add capacity. If the workers and the database are idle,
            most events are waiting for one endpoint's rate limit, and the console's overview shows that
            endpoint.
      - alert: DispatcherOldBacklog
        expr: max(dispatcher_backlog_age_seconds) > 4 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A delivery has been pending for longer than the whole retry schedule."
          description: >-
            Open the oldest waiting delivery from the console's overview. A delivery that waits this long
            usually belongs to an endpoint that someone paused and forgot to resume. Resending an old delivery
            also fires `DispatcherOldBacklog` briefly.
      - alert: DispatcherAttemptsFailing
        expr: >-
          max(rate(dispatcher_attempts_total{outcome="succeeded"}[10m]))
          / sum(max by (outcome) (rate(dispatcher_attempts_total[10m]))) < 0.5
          and sum(max by (outcome) (rate(dispatcher_attempts_total[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than half of the recent delivery attempts, over all endpoints, have failed."
          description: >-
            Open the console's overview, which lists the failing endpoints. If many customers' deliveries fail
            for the same reason, such as DNS errors, the fault is on your side: run `dispatcher pause` while
            you fix it.
      - alert: DispatcherDeadLettersGrowing
        expr: max(delta(dispatcher_dead_letters[1h])) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than 100 deliveries failed for good in an hour."
          description: >-
            The console's overview groups failed deliveries by cause. Fix the cause of a group of failed
            deliveries, or tell the customer, and then resend the group.
      - alert: DispatcherEmitsRejected
        expr: max(rate(dispatcher_events_total{result="rejected"}[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The API is refusing the product's events."
          description: >-
            Read the error that the API returns to your product. The usual causes of refused events are a
            revoked key and an event that breaks its schema.
      - alert: DispatcherShedding
        expr: sum(max by (reason) (rate(dispatcher_shed_total{reason!="request_timeout"}[5m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests are being refused because of overload, a database lock or a slow query."
          description: >-
            Read the label `reason` of `dispatcher_shed_total`. If the reason is `locked`, find the lock's
            holder with `pg_blocking_pids()`. If the reason is `overloaded`, add web processes or database
            connections. If the reason is `query_timeout`, find `query_stopped` in the log. The reason
            `request_timeout` does not fire this alert, and is avoided by a proxy that buffers requests.
      - alert: DispatcherFaults
        expr: max(increase(dispatcher_faults_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The dispatcher's own code raised an error while delivering."
          description: >-
            Find `delivery_fault` in the log, and report its stack. If `database_damaged` or
            `delivery_row_damaged` is logged too, repair or delete the row of that `delivery_id`. After the
            fault is fixed, resend the deliveries whose cause is `internal_error`.
      - alert: DispatcherPaused
        expr: max(dispatcher_sending_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "All sending has been paused for an hour."
          description: >-
            Run `dispatcher resume` if the reason for the pause has passed.
      - alert: DispatcherLettersWaiting
        expr: max(dispatcher_letter_age_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "An e-mail to a customer has been waiting half an hour for the mail server to accept it."
          description: >-
            Run `dispatcher mail test`. If that command succeeds, the mail server is refusing one address, and
            `letter_refused` in the log names the customer whose address the mail server refuses.
  - name: receiver
    rules:
      - alert: ReceiverRejecting
        expr: >-
          sum by (source) (max by (source, reason) (rate(dispatcher_receiver_rejected_total[10m])))
          > 0.1 * max by (source) (rate(dispatcher_receiver_received_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than a tenth of the requests to {{ $labels.source }} are refused."
          description: >-
            Read the receiver's log, which gives each refusal's reason. The usual causes of refused webhooks
            are a rotated secret and a wrong clock. Once the receiver accepts webhooks again, ask the provider
            to resend the refused webhooks.
      - alert: ReceiverSlowAcknowledgements
        expr: >-
          histogram_quantile(0.99, sum by (le, source) (rate(dispatcher_receiver_acknowledge_seconds_bucket[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The receiver answers {{ $labels.source }} so slowly that the provider may time out."
          description: >-
            Check the receiver's database. On SQLite, a slow event handler makes incoming webhooks wait, so
            move to PostgreSQL.
      - alert: ReceiverOldBacklog
        expr: max by (source) (dispatcher_receiver_backlog_age_seconds) > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An inbound event from {{ $labels.source }} has waited more than 15 minutes to be processed."
          description: >-
            Check that `dispatcher receive` was started with `--handlers` or `--forward`, and is not paused.
            `dispatcher inbox show` gives an event's last error.
      - alert: ReceiverDeadLetters
        expr: max by (source) (dispatcher_receiver_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The receiver has given up on inbound events from {{ $labels.source }}."
          description: >-
            Fix the handler, then run `dispatcher inbox replay --dead`.
