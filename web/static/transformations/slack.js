// For a Slack incoming webhook.
function handler(webhook) {
  const data = webhook.payload?.data ?? webhook.payload;
  let details = JSON.stringify(data, null, 2);
  // A long one is cut, but not within a number or a character.
  if (details.length > 2900) details = details.slice(0, 2900).replace(/(?<=\s)[-+.\deE]+$|\p{Cs}$/u, "") + "…";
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
