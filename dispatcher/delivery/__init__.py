"""From a due row to a recorded attempt: relay, queues, worker and transport."""
