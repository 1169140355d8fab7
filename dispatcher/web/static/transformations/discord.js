// For a Discord channel's webhook.
function handler(webhook) {
  const data = webhook.payload?.data ?? webhook.payload;
  const details = JSON.stringify(data, null, 2).slice(0, 4000);
  webhook.payload = {
    embeds: [{ title: webhook.eventType, description: "```json\n" + details.replaceAll("`", "'") + "\n```" }],
    allowed_mentions: { parse: [] },
  };
  return webhook;
}
