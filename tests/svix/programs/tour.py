"""A product's use of Svix's Python SDK, in 1.x or 2.x. The endpoint refuses once, then echoes its request."""

import sys
import time
from datetime import UTC, datetime, timedelta

import svix
from svix import api as sdk
from svix import models
from svix.api.message import message_in_raw
from svix.exceptions import HttpError, HTTPValidationError
from svix.webhooks import Webhook

url, token, hook, uid = sys.argv[1:]
client = sdk.Svix(token, sdk.SvixOptions(server_url=url))
is_older = svix.__version__.startswith("1.")
types, rate = ("filter_types", "rate_limit") if is_older else ("event_types", "throttle_rate")
since = datetime.now(UTC) - timedelta(minutes=1)


def eventually(read):
    while not (found := read()):
        time.sleep(0.05)
    return found


def refused(call, *arguments):
    try:
        call(*arguments)
    except (HttpError, HTTPValidationError) as error:
        return error
    raise AssertionError("It was not refused.")


client.health.get()
app = client.application.get_or_create(models.ApplicationIn(name="Acme", uid=uid, metadata={"plan": "pro"}))
assert client.application.get_or_create(models.ApplicationIn(name="Other", uid=uid)).id == app.id
assert client.application.patch(uid, models.ApplicationPatch(name="Acme Ltd")).metadata == {"plan": "pro"}
assert client.application.list(sdk.ApplicationListOptions(limit=1)).prev_iterator
assert refused(client.application.create, models.ApplicationIn(name="Acme", uid=uid)).code == "conflict"
assert refused(client.application.create, models.ApplicationIn(name="")).detail[0].loc == ["body", "name"]

schemas = {"1": {"type": "object", "required": ["total"], "examples": [{"total": 1}]}}
client.event_type.create(models.EventTypeIn(name=uid, description="Paid", schemas=schemas))
assert client.event_type.get(uid).schemas == schemas
spec = {"webhooks": {f"{uid}.b": {"post": {"description": "B"}}}}
planned = client.event_type.import_openapi(models.EventTypeImportOpenApiIn(spec=spec, dry_run=True))
assert planned.data.to_modify[0].description == "B"

new = models.EndpointIn(url=hook, uid="main", channels=["eu"], **{types: [uid], rate: 50})
endpoint = client.endpoint.create(uid, new)
assert (getattr(endpoint, types), getattr(endpoint, rate)) == ([uid], 50)
assert client.endpoint.patch(uid, "main", models.EndpointPatch(description="Main")).channels == ["eu"]
assert [each.id for each in client.endpoint.list(app.id).data] == [endpoint.id]
client.endpoint.patch_headers(uid, "main", models.EndpointHeadersPatchIn(headers={"X-Team": "billing"}))
assert client.endpoint.get_headers(uid, "main").headers == {"X-Team": "billing"}
client.endpoint.rotate_secret(uid, "main", models.EndpointSecretRotateIn())

paid = models.MessageIn(
    event_type=uid, payload={"note": "café"}, event_id="order.1", channels=["eu"], tags=["a"]
)
message = client.message.create(uid, paid)
arrived = sdk.MessageAttemptListByMsgOptions(status=models.MessageStatus.SUCCESS, with_content=True)
[attempt] = eventually(lambda: client.message_attempt.list_by_msg(uid, "order.1", arrived).data)
*values, body = attempt.response.split("|")
headers = dict(zip(["svix-id", "svix-timestamp", "svix-signature"], values, strict=True))
Webhook(client.endpoint.get_secret(uid, "main").key).verify(body, headers)
assert (headers["svix-id"], body) == (message.id, '{"note":"café"}')

found = client.message.list(
    uid, sdk.MessageListOptions(tag="a", event_types=[uid, "b"], after=since, with_content=True)
)
assert ([each.payload for each in found.data], found.done) == ([{"note": "café"}], True)
with_messages = sdk.MessageAttemptListByEndpointOptions(with_msg=True)
made = client.message_attempt.list_by_endpoint(uid, "main", with_messages).data
assert [(each.response_status_code, each.msg.event_id) for each in made] == [
    (200, "order.1"),
    (404, "order.1"),
]
assert client.message_attempt.get(uid, message.id, attempt.id).trigger_type == 0
assert client.message_attempt.list_attempted_destinations(uid, message.id).data[0].status == 0
assert client.message_attempt.list_attempted_messages(uid, "main").data[0].id == message.id
assert client.endpoint.get_stats(uid, "main").success == 1

client.message_attempt.resend(uid, message.id, "main")
client.endpoint.send_example(uid, "main", models.EventExampleIn(event_type=uid))
client.endpoint.recover(uid, "main", models.RecoverIn(since=since))
client.endpoint.bulk_replay(uid, "main", models.BulkReplayIn(since=since, status=models.MessageStatus.FAIL))
task = client.endpoint.replay_missing(uid, "main", models.ReplayIn(since=since))
assert client.background_task.get(task.id).task == "endpoint.replay"
assert client.background_task.list().data
client.message.create(uid, message_in_raw("other", "<a/>", "text/xml"))
client.message_attempt.expunge_content(uid, message.id, attempt.id)
client.message.expunge_content(uid, message.id)

access = client.authentication.app_portal_access(uid, models.AppPortalAccessIn(read_only=True))
visitor = sdk.Svix(access.token, sdk.SvixOptions(server_url=url))
assert visitor.endpoint.get(uid, "main").description == "Main"
client.authentication.expire_all(uid, models.ApplicationTokenExpireIn())
assert refused(visitor.endpoint.list, uid).status_code == 401
assert refused(client.integration.list, uid).code == "not_supported"

operational = client.operational_webhook.endpoint
ours = operational.create(models.OperationalWebhookEndpointIn(url=hook, disabled=True))
assert operational.get_secret(ours.id).key.startswith("whsec_")
operational.delete(ours.id)
client.event_type.delete(uid)
client.endpoint.delete(uid, "main")
client.application.delete(uid)
assert refused(client.application.get, app.id).status_code == 404
print("Toured with", svix.__version__)
