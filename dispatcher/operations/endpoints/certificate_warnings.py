"""Tells of an endpoint's certificates two weeks before they expire. Its `warn_at` is the next such time."""

from functools import partial

from msgspec.structs import asdict
from sqlalchemy import Connection, select

from dispatcher.common import clock
from dispatcher.db.isolation import each_alone
from dispatcher.db.rows import EXISTING_ENDPOINT, EndpointHealth
from dispatcher.db.statements import upsert
from dispatcher.db.tables import endpoints, state
from dispatcher.destinations import certificates, credentials
from dispatcher.engine import alerts, notices, routing
from dispatcher.engine.services import Services

_CHAINS_CHECKED = "certificate_chains_checked"


def announce(services: Services) -> None:
    """Each endpoint alone, so that one whose credentials cannot be read holds up no other."""
    _check_stored_chains(services)
    with services.database.read() as connection:
        due = connection.scalars(select(endpoints.c.id).where(endpoints.c.warn_at <= clock.now())).all()
    each_alone(
        lambda each: services.database.transact(partial(_announce, services, each)), due, "endpoint_id"
    )


def _announce(services: Services, endpoint_id: str, connection: Connection) -> None:
    its = endpoints.c.id == endpoint_id
    due = EndpointHealth.select().add_columns(*endpoints.c["credentials", "warn_at"])
    due = due.where(its, endpoints.c.warn_at <= clock.now()).with_for_update(key_share=True)
    for *fields, sealed, warn_at in connection.execute(due).all():
        endpoint, later = EndpointHealth(*fields), []
        tls = credentials.decrypt(services.encryptor, sealed).tls if sealed else None
        for each in certificates.described(tls.certificate, tls.ca) if tls else ():
            if (its_time := each.expires_at - certificates.WARNED_FOR) > clock.now():
                later.append(its_time)
            elif its_time >= warn_at:
                alerts.note_certificate(connection, services.settings, endpoint, each)
                routing.store(
                    connection,
                    notices.about_endpoint("endpoint.certificate_expiring", endpoint, **asdict(each)),
                )
        connection.execute(endpoints.update().where(its), {"warn_at": min(later, default=None)})


def _check_stored_chains(services: Services) -> None:
    """Once for a database, since earlier releases set `warn_at` without looking at the chain.

    A migration cannot do this, because it has no key to the credentials.
    """
    with services.database.read() as connection:
        if connection.scalar(select(state.c.name).where(state.c.name == _CHAINS_CHECKED)):
            return
        # Every endpoint with a certificate has `fenced_until`.
        candidates = select(endpoints.c.id).where(endpoints.c.fenced_until.is_not(None), EXISTING_ENDPOINT)
        found = connection.scalars(candidates).all()
    each_alone(
        lambda each: services.database.transact(partial(_warn_sooner, services, each)), found, "endpoint_id"
    )
    with services.database.write() as connection:
        done = {"name": _CHAINS_CHECKED, "value": clock.rfc3339(clock.now())}
        connection.execute(upsert(connection, state).on_conflict_do_nothing(), done)


def _warn_sooner(services: Services, endpoint_id: str, connection: Connection) -> None:
    its = endpoints.c.id == endpoint_id
    stored = select(*endpoints.c["credentials", "warn_at"]).where(its, EXISTING_ENDPOINT)
    for sealed, warn_at in connection.execute(stored.with_for_update(key_share=True)).all():
        tls = credentials.decrypt(services.encryptor, sealed).tls
        if tls and (end := certificates.early_end(tls.certificate, tls.ca)):
            sooner = end - certificates.WARNED_FOR
            connection.execute(endpoints.update().where(its), {"warn_at": min(sooner, warn_at or sooner)})
