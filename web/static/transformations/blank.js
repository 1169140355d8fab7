function handler(webhook) {
  // webhook.payload is the body, and webhook.eventType names the event.
  return webhook;
}
