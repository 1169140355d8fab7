"""The connections that one process shares among all of its operations."""

from dispatcher.common.encryption import Encryptor
from dispatcher.common.errors import Misconfigured
from dispatcher.common.settings import Settings
from dispatcher.contract.environments import LIVE
from dispatcher.db import tables
from dispatcher.db.buffered_counter import BufferedCounter
from dispatcher.db.database import Database
from dispatcher.db.encrypted import Cipher
from dispatcher.db.metrics import Metrics
from dispatcher.db.partitions import pruning
from dispatcher.queues.connection import unverified
from dispatcher.queues.endpoint_queues import Queues
from dispatcher.transform.transformer import Transformer

_COUNTERS = {
    "dispatcher_events": "Events submitted, by result: accepted, duplicate or rejected.",
    "dispatcher_attempts": "Attempts, by outcome: succeeded, retry, failed or cancelled.",
    "dispatcher_faults": "Errors in the dispatcher's own code while delivering.",
    "dispatcher_shed": "Requests refused or stopped so that others are served, by reason: the error's code.",
    "dispatcher_stalled_seconds": "Seconds for which workers have made no progress.",
}
_HISTOGRAMS = {
    "dispatcher_first_attempt_delay_seconds": "Time from accepting an event to its first attempt.",
    "dispatcher_attempt_duration_seconds": "How long attempts take.",
}


# These take the `metric_labels` of an environment.
BY_ENVIRONMENT = {"dispatcher_events", "dispatcher_attempts", *_HISTOGRAMS}


def metric_labels(environment: str) -> dict[str, str]:
    return {} if environment == LIVE else {"environment": environment}


class Services:
    """Nothing connects until it is used.

    The default `statement_timeout` is for workers and commands, whose housekeeping reads more than a request.
    """

    def __init__(
        self, settings: Settings, *, for_worker: bool = False, statement_timeout: float = 60
    ) -> None:
        if settings.database_url is None or settings.redis_url is None:
            raise Misconfigured(
                "is not set. Set it, or use `dispatcher serve`, which runs its own.",
                field="REDIS_URL" if settings.database_url else "DATABASE_URL",
            )
        self.settings = settings
        self.encryptor = Encryptor(settings.secret_keys)
        self.cipher = Cipher(self.encryptor, settings.encrypt_payloads)
        self.database = Database(
            settings.database_url,
            connections=settings.database_connections,
            statement_timeout=statement_timeout,
            # A worker retries by itself.
            check_connections=not for_worker,
            prepared="all" if for_worker else "writes",
            # Outlasts an ordinary commit. A longer wait would only keep a connection from other work.
            lock_wait=2,
            # A process that freezes in a write must not keep others waiting past their leases.
            max_idle_in_transaction=max(settings.lease / 2, 5),
            cipher=self.cipher,
        )
        if not self.database.is_sqlite:
            pruning.install(self.database.engine)
        redis_url = settings.redis_url if settings.redis_tls_verify else unverified(settings.redis_url)
        self.queues = Queues(redis_url, timeout=5 if for_worker else 0.5)
        self.transformer = Transformer(settings.transformations)
        self.metrics = Metrics(self.database, tables.metrics, _COUNTERS, _HISTOGRAMS)
        self.traffic = BufferedCounter(self.database, tables.traffic)

    def close(self) -> None:
        self.metrics.flush()
        self.traffic.flush()
        self.database.close()
        self.queues.close()
