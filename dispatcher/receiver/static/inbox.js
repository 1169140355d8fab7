// Conveniences only: every page works without this.
import { keepLive } from "./live.js";

/** Browsers offer the clipboard only on HTTPS and localhost; elsewhere its buttons stay hidden. */
function reveal(root) {
  for (const button of root.querySelectorAll(navigator.clipboard ? "#live, [data-copy]" : "#live")) button.hidden = false;
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.dataset.copy);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

reveal(document);
keepLive(reveal, () => !getSelection().isCollapsed);
