// For a Teams workflow that starts when a webhook request is received.
function handler(webhook) {
  const data = webhook.payload?.data ?? webhook.payload;
  let details = JSON.stringify(data, null, 2);
  // A long one is cut, but not within a number or a character.
  if (details.length > 8000) details = details.slice(0, 8000).replace(/(?<=\s)[-+.\deE]+$|\p{Cs}$/u, "") + "…";
  const card = {
    type: "AdaptiveCard",
    version: "1.4",
    body: [
      { type: "TextBlock", text: webhook.eventType, weight: "Bolder" },
      { type: "RichTextBlock", inlines: [{ type: "TextRun", text: details, fontType: "Monospace" }] },
    ],
  };
  webhook.payload = {
    type: "message",
    attachments: [{ contentType: "application/vnd.microsoft.card.adaptive", content: card }],
  };
  return webhook;
}
