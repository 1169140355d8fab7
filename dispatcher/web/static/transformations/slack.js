// For a Slack incoming webhook.
function handler(webhook) {
  const data = webhook.payload?.data ?? webhook.payload;
  const details = JSON.stringify(data, null, 2).slice(0, 2900);
  webhook.payload = {
    text: webhook.eventType,
    blocks: [
      { type: "header", text: { type: "plain_text", text: webhook.eventType } },
      // Plain text, so that nothing in an event can mention a channel.
      { type: "section", text: { type: "plain_text", text: details, emoji: false } },
    ],
  };
  return webhook;
}
