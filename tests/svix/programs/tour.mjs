// A product's use of Svix's JavaScript SDK. The endpoint refuses once, then echoes its request.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { MessageStatus, Svix, Webhook } from "svix";

const [serverUrl, token, hook, uid] = process.argv.slice(2);
const svix = new Svix(token, { serverUrl });
const since = new Date(Date.now() - 60_000);

const app = await svix.application.getOrCreate({ name: "Acme", uid });
await assert.rejects(svix.application.create({ name: "Acme", uid }), (error) => error.body.code === "conflict");
await svix.eventType.create({ name: uid, description: "Paid" });
const endpoint = await svix.endpoint.create(uid, { url: hook, uid: "main", eventTypes: [uid], throttleRate: 50 });
assert.deepEqual((await svix.endpoint.list(app.id)).data, [endpoint]);
await svix.endpoint.patchHeaders(uid, "main", { headers: { Authorization: "Bearer secret" } });
assert.deepEqual((await svix.endpoint.getHeaders(uid, "main")).sensitive, ["Authorization"]);

const paid = { eventType: uid, eventId: "order.1", payload: { note: "café" } };
const message = await svix.message.create(uid, paid, { idempotencyKey: "once" });
assert.equal((await svix.message.create(uid, paid, { idempotencyKey: "once" })).id, message.id);
let attempt;
while (!attempt) {
  await sleep(50);
  [attempt] = (await svix.messageAttempt.listByMsg(uid, "order.1", { status: MessageStatus.Success, withContent: true })).data;
}
const [id, timestamp, signature, body] = attempt.response.split("|");
const webhook = new Webhook((await svix.endpoint.getSecret(uid, "main")).key);
const headers = { "svix-id": id, "svix-timestamp": timestamp, "svix-signature": signature };
webhook.verify(body, headers);
assert.throws(() => webhook.verify(`${body} `, headers));

const listed = await svix.message.list(uid, { after: since, eventTypes: [uid, "other"], withContent: true });
assert.deepEqual(listed.data.map((each) => each.payload), [paid.payload]);
assert.equal((await svix.messageAttempt.listByEndpoint(uid, "main")).data.length, 2);
assert.equal((await svix.endpoint.getStats(uid, "main", { since })).success, 1);
await svix.messageAttempt.resend(uid, message.id, "main");
const task = await svix.endpoint.recover(uid, "main", { since });
assert.equal((await svix.backgroundTask.get(task.id)).task, "endpoint.recover");
assert.match((await svix.authentication.appPortalAccess(uid, {})).url, /portal/);
await svix.application.delete(uid);
await assert.rejects(svix.application.get(app.id), { code: 404 });
console.log("Toured");
