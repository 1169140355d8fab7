# Every process reports the same totals, so these rules take the `max` over instances, never the `sum`.
# docs/operations.md says what to do for each.
groups:
  - name: dispatcher
    rules:
      - alert: DispatcherUnreachable
        expr: absent(dispatcher_workers)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The dispatcher's metrics cannot be scraped: its web processes or its database are down."
      - alert: DispatcherDatabaseUnwritable
        expr: max(dispatcher_database_writable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The database takes no writes, so every emit is refused."
      - alert: DispatcherNoWorkers
        expr: max(dispatcher_workers) == 0 and max(dispatcher_redis_up) == 1 unless max(dispatcher_redis_writable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker is running, so nothing is being sent."
      - alert: DispatcherWorkerStalled
        expr: max(dispatcher_workers_stalled) > 0 or max(increase(dispatcher_stalled_seconds_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A worker is running but makes no progress."
      - alert: DispatcherRedisFull
        expr: max(dispatcher_redis_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis has reached its maxmemory. Events are accepted, and wait."
      - alert: DispatcherRedisReadOnly
        expr: max(dispatcher_redis_writable) == 0 and max(dispatcher_redis_up) == 1 and max(dispatcher_redis_full) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Redis takes no writes, as a replica does. Events are accepted, and wait."
      - alert: DispatcherRedisDown
        expr: max(dispatcher_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Redis does not answer. Events are accepted, and wait."
      - alert: DispatcherNotSending
        expr: max(delta(dispatcher_backlog[15m])) > 0 and max(rate(dispatcher_attempts_total[15m])) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The backlog is growing and no attempt is being made."
      - alert: DispatcherSlowFirstAttempts
        expr: >-
          histogram_quantile(0.5, max by (le) (rate(dispatcher_first_attempt_delay_seconds_bucket[10m]))) > 15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most events wait more than 15 seconds for their first attempt."
      - alert: DispatcherOldBacklog
        expr: max(dispatcher_backlog_age_seconds) > 4 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A delivery has been pending for longer than the whole retry schedule."
      - alert: DispatcherAttemptsFailing
        expr: >-
          max(rate(dispatcher_attempts_total{outcome="succeeded"}[10m]))
          / sum(max by (outcome) (rate(dispatcher_attempts_total[10m]))) < 0.5
          and sum(max by (outcome) (rate(dispatcher_attempts_total[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than half of all attempts fail."
      - alert: DispatcherDeadLettersGrowing
        expr: max(delta(dispatcher_dead_letters[1h])) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than 100 deliveries failed for good in an hour."
      - alert: DispatcherEmitsRejected
        expr: max(rate(dispatcher_events_total{result="rejected"}[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The API is refusing the product's events."
      - alert: DispatcherShedding
        expr: sum(max by (reason) (rate(dispatcher_shed_total{reason!="request_timeout"}[5m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests are being refused for want of room, or because of a lock or a slow query in the database."
      - alert: DispatcherFaults
        expr: max(increase(dispatcher_faults_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The dispatcher's own code raised while delivering."
      - alert: DispatcherPaused
        expr: max(dispatcher_sending_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "All sending has been paused for an hour."
      - alert: DispatcherLettersWaiting
        expr: max(dispatcher_letter_age_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "The mail server has not taken a letter to a customer for half an hour."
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
      - alert: ReceiverSlowAcknowledgements
        expr: >-
          histogram_quantile(0.99, sum by (le, source) (rate(dispatcher_receiver_acknowledge_seconds_bucket[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Answers to {{ $labels.source }} are close to providers' time limits."
      - alert: ReceiverOldBacklog
        expr: max by (source) (dispatcher_receiver_backlog_age_seconds) > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An event from {{ $labels.source }} has waited more than 15 minutes."
      - alert: ReceiverDeadLetters
        expr: max by (source) (dispatcher_receiver_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Events from {{ $labels.source }} could not be processed."
