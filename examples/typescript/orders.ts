import createClient from "openapi-fetch";
import type { components, paths } from "./dispatcher.js";

type Event = components["schemas"]["Event"];

const dispatcher = createClient<paths>({
  baseUrl: process.env.DISPATCHER_URL ?? "http://127.0.0.1:8000",
  headers: { Authorization: `Bearer ${process.env.DISPATCHER_CLIENT_KEY}` },
});

async function orderPlaced(customer: string, order: number): Promise<Event> {
  const { data, error } = await dispatcher.POST("/v1/events", {
    // The key makes it safe to call this again after a timeout.
    body: { customer, type: "order.placed", data: { order }, idempotency_key: `placed-${order}` },
  });
  if (error) throw new Error(`${error.code}: ${error.detail}`);
  return data;
}

async function* eventsOf(customer: string): AsyncGenerator<Event> {
  let page: { cursor?: string } = {};
  while (true) {
    const { data, error } = await dispatcher.GET("/v1/events", { params: { query: { customer, limit: 2, ...page } } });
    if (error) throw new Error(`${error.code}: ${error.detail}`);
    yield* data.data;
    if (data.next_cursor === null) return;
    page = { cursor: data.next_cursor };
  }
}

const customer = process.argv[2] ?? "acme";
for (const order of [1041, 1042, 1043]) await orderPlaced(customer, order);
for await (const event of eventsOf(customer)) console.log(event.id, event.type, event.idempotency_key);
