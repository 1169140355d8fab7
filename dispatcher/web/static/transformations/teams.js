// For a Teams workflow that starts when a webhook request is received.
function handler(webhook) {
  const data = webhook.payload?.data ?? webhook.payload;
  const details = JSON.stringify(data, null, 2).slice(0, 8000);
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
