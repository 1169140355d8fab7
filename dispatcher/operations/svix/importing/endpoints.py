"""Copies an application's endpoints. One that is incomplete is paused, so that its deliveries wait."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from msgspec import structs

from dispatcher.common.errors import Conflict, Invalid
from dispatcher.contract import urls
from dispatcher.contract.fields import EndpointStatus
from dispatcher.contract.inputs import (
    MASK,
    SYSTEM_CUSTOMER,
    EndpointChange,
    EndpointQuery,
    NewEndpoint,
    Rotation,
    Tls,
)
from dispatcher.db.rows import EXISTING_ENDPOINT, EndpointRow
from dispatcher.destinations import credentials
from dispatcher.engine.access import find
from dispatcher.operations.endpoints import endpoints, signing_secrets, validation
from dispatcher.operations.svix import endpoint_headers
from dispatcher.operations.svix.importing import history
from dispatcher.operations.svix.importing.account import Source, checked_id, is_from_svix
from dispatcher.operations.svix.importing.merging import Merge, as_imported, digest
from dispatcher.operations.svix.importing.report import DELETED_HERE, OF_UNKNOWN_ACCOUNT, Step, step
from dispatcher.operations.svix.importing.run import Run, State
from dispatcher.operations.svix.importing.svix_endpoint import (
    HEADER,
    PLAIN,
    SvixEndpoint,
    comparable,
    has_secrets,
    identity,
)
from dispatcher.operations.svix.shapes.extras import check_portable
from dispatcher.views import Endpoint

_PAUSED = "It is paused, and its deliveries wait until you resume it."


class _Ours(NamedTuple):
    endpoint: Endpoint | None
    settings: dict[str, Any]
    state: State
    # Someone set its status before there were records, perhaps knowing what it lacks.
    is_status_chosen: bool = False


def copy_endpoints(
    run: Run, path: str, sources: list[Source], customer_id: str, owner: str
) -> Iterator[Step]:
    # First, since one that is gone may have passed its uid on.
    yield from disable_others(run, customer_id, owner, {each["id"] for each in sources})
    listed = _listed(run, customer_id)
    room = endpoints.MAX_PER_CUSTOMER - len(listed)
    by_url = {
        each.url: each.id
        for each in listed.values()
        if not is_from_svix(each.id) and each.status != "disabled"
    }
    for source in sources:
        is_new, same_url = source["id"] not in listed, by_url.get(urls.mask(source["url"])[0])
        copy = partial(_copy, run, customer_id, path, source, same_url, is_new=is_new, has_room=room > 0)
        made = step("endpoint", f"{source['id']} of {owner}", copy)
        room -= made.is_copied and is_new
        yield made


def disable_others(run: Run, customer_id: str, owner: str, live: set[str]) -> Iterator[Step]:
    """An application has one account, but all accounts' operational endpoints share `_system`."""
    for gone in (each for each in _listed(run, customer_id) if is_from_svix(each) and each not in live):
        record, name = run.record(gone), f"{gone} of {owner}"
        if customer_id != SYSTEM_CUSTOMER or (record and record.account == run.account):
            yield step("endpoint", name, partial(_disable, run, gone))._replace(is_copied=False)
        elif not record:
            yield Step("endpoint", name, False, [OF_UNKNOWN_ACCOUNT])


def _listed(run: Run, customer_id: str) -> dict[str, Endpoint]:
    query = EndpointQuery(customer=customer_id, limit=endpoints.MAX_PER_CUSTOMER)
    return {each.id: each for each in endpoints.list_endpoints(run.services, run.actor, query).data}


def _ours(run: Run, endpoint_id: str) -> _Ours:
    with run.services.database.read() as connection:
        row = find(connection, run.actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT)
    endpoint = endpoints.view(run.services, run.actor, row)
    stored = credentials.decrypt(run.services.encryptor, row.credentials)
    settings = comparable(endpoint, endpoint.url, stored.userinfo, stored.secret, stored.headers)
    record = run.record(endpoint_id)
    changed = set() if record else history.endpoint_changes(run.services, endpoint_id)
    if endpoint.disabled_reason not in (None, "manual"):
        changed.add("status")
    is_paused = record.state.is_paused if record else "status" not in changed
    if is_paused and endpoint.status == "paused":
        settings["status"] = None
    if record:
        return _Ours(endpoint, settings, record.state)
    state = State(digests=as_imported(settings, changed), is_paused=is_paused)
    return _Ours(endpoint, settings, state, "status" in changed)


def _disable(run: Run, endpoint_id: str) -> Iterator[str]:
    ours = _ours(run, endpoint_id)
    assert ours.endpoint
    merge = Merge({"status": "disabled", "uid": None}, ours.settings, ours.state.digests)
    if merge.taken and not run.dry_run:
        change = EndpointChange(**merge.taken)
        endpoints.update(run.services, run.actor, endpoint_id, change, ours.endpoint.updated_at)
    run.save(endpoint_id, ours.endpoint.customer, structs.replace(ours.state, digests=merge.digests))
    if merge.taken.get("status", ours.endpoint.status) == "disabled":
        yield "Svix no longer has it, so it is disabled here."
    else:
        yield "Svix no longer has it, but its status was changed here and stays."


def _copy(
    run: Run, customer_id: str, path: str, source: Source, same_url: str | None, is_new: bool, has_room: bool
) -> Iterator[str]:
    endpoint_id = checked_id(source["id"])
    if is_new and history.had_endpoint(run.services, [endpoint_id]):
        raise Conflict(DELETED_HERE)
    if is_new and not has_room:
        raise Conflict(f"A customer may have {endpoints.MAX_PER_CUSTOMER} endpoints.")
    theirs = SvixEndpoint(run.svix, f"{path}/{endpoint_id}", source, customer_id)
    ours = _Ours(None, {}, State()) if is_new else _ours(run, endpoint_id)
    removed = [name for name in ours.settings if name.startswith(HEADER) and not theirs.hides(name)]
    merge = Merge(dict.fromkeys(removed) | theirs.settings(), ours.settings, ours.state.digests)
    new, lacks, notes = theirs.new, list(theirs.lacks(ours.endpoint)), list(theirs.not_copied())
    if problem := _check_code(run, new, ours.endpoint, merge):
        (lacks if new.transformation and new.transformation.enabled else notes).append(problem)
    if same_url:
        twice = f"{same_url} here has the same URL, so events would arrive twice. Delete one."
        (lacks if is_new or digest(twice) in ours.state.lacked else notes).append(twice)
    # Different code with the same problem pauses the endpoint again.
    lacked = frozenset(digest(new.transformation if each == problem else each) for each in lacks)
    status = _status(new, ours, merge, lacked)
    if ours.endpoint:
        _update(run, ours.endpoint, new, merge, status)
    else:
        code = merge.taken.get("transformation")
        _create(run, endpoint_id, structs.replace(new, status=status, transformation=code))
    was_paused = bool(ours.endpoint and ours.endpoint.status == "paused")
    is_paused = status == "paused" and (ours.state.is_paused or not was_paused)
    state = State(digests=merge.digests, lacked=ours.state.lacked | lacked, is_paused=is_paused)
    run.save(endpoint_id, customer_id, state)
    yield from (f"{each} {_PAUSED}" if status == "paused" else each for each in lacks)
    if is_paused and not lacks:
        yield f"It no longer lacks anything. {_PAUSED}"
    yield from notes + merge.gaps()


def _check_code(run: Run, new: NewEndpoint, current: Endpoint | None, merge: Merge) -> str | None:
    """What is wrong with Svix's transformation, unless one that was written here takes its place."""
    if not new.transformation:
        return None
    code, is_taken = new.transformation.code, "transformation" in merge.taken
    try:
        if is_taken:
            run.services.transformer.check(new.customer_id, code)
    except Invalid as problem:
        merge.leave("transformation")
        return f"Its transformation was not copied: {problem}"
    try:
        if is_taken or (current and current.transformation == new.transformation):
            check_portable(code)
    except Invalid as problem:
        return f"Its transformation {problem.detail} Change its code here."
    return None


def _create(run: Run, endpoint_id: str, new: NewEndpoint) -> None:
    readable = endpoint_headers.readable(new.headers or {})
    if run.dry_run:
        validation.of_new(run.services, new, readable)[1].encrypt(run.services.encryptor)
    else:
        actor = replace(run.actor, customer=new.customer_id)
        endpoints.create(run.services, actor, new, imported_id=endpoint_id, readable=readable)


def _update(run: Run, current: Endpoint, new: NewEndpoint, merge: Merge, status: EndpointStatus) -> None:
    values = _changes(current, new, merge)
    if status != current.status:
        values["status"] = status
    if run.dry_run:
        if "url" in values:  # The rest of a change can only be checked against what is stored.
            _create(run, current.id, structs.replace(new, oauth2=None, transformation=None))
        return
    # With `updated_at`, a change that is made here meanwhile is refused rather than overwritten.
    if values:
        readable = endpoint_headers.readable(new.headers or {})
        change, seen = EndpointChange(**values), current.updated_at
        current = endpoints.update(run.services, run.actor, current.id, change, seen, readable=readable)
    if "secret" in merge.taken:
        rotation = Rotation(secret=new.secret)
        signing_secrets.rotate(run.services, run.actor, current.id, rotation, current.updated_at)


def _status(new: NewEndpoint, ours: _Ours, merge: Merge, lacked: frozenset[str]) -> EndpointStatus:
    """Each missing setting pauses it only once, so that a person can resume it. No import resumes one."""
    if ours.endpoint is None or "status" in merge.taken:
        return "paused" if lacked and new.status == "active" else new.status
    is_newly_lacking = not (lacked <= ours.state.lacked or ours.is_status_chosen)
    return "paused" if is_newly_lacking and ours.endpoint.status == "active" else ours.endpoint.status


def _changes(current: Endpoint, new: NewEndpoint, merge: Merge) -> dict[str, Any]:
    """Svix's settings that are taken, with masks that keep the secrets that were entered here."""
    taken = merge.taken
    values = {name: getattr(new, name) for name in (*PLAIN, "url", "transformation") if name in taken}
    if any(name.startswith(HEADER) for name in taken):
        kept = {name: MASK for name in current.headers if HEADER + name.lower() not in taken}
        theirs = {
            name: value for name, value in (new.headers or {}).items() if HEADER + name.lower() in taken
        }
        values["headers"] = kept | theirs
    if "tls" in taken:
        values["tls"] = structs.replace(current.tls or Tls(), ca=taken["tls"])
    if "oauth2" in taken:
        client, wanted = current.oauth2, new.oauth2
        if not (client and has_secrets(client)):
            values["oauth2"] = wanted
        elif wanted and identity(wanted) == identity(client):
            values["oauth2"] = structs.replace(client, scopes=wanted.scopes, params=wanted.params)
        else:
            merge.leave("oauth2")
            merge.conflicts.append("oauth2")
    return values
