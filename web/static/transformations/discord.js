// For a Discord channel's webhook.
function handler(webhook) {
  const data = webhook.payload?.data ?? webhook.payload;
  let details = JSON.stringify(data, null, 2);
  // A long one is cut, but not within a number or a character.
  if (details.length > 4000) details = details.slice(0, 4000).replace(/(?<=\s)[-+.\deE]+$|\p{Cs}$/u, "") + "…";
  webhook.payload = {
    embeds: [{ title: webhook.eventType, description: "```json\n" + details.replaceAll("`", "'") + "\n```" }],
    allowed_mentions: { parse: [] },
  };
  return webhook;
}
