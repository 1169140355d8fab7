// Fetches the page again every few seconds, and patches its [data-live] parts in place so that
// focus, scrolling and open <details> survive.

// Sooner at first, since a page is often opened to see what a resend or a test just did.
const FIRST_MS = 600;
const EVERY_MS = 3000;
// Rows must not move under a pointer that is about to click one.
const POINTER_REST_MS = 1000;

const isSameKind = (node, other) => node.nodeName === other.nodeName && node.id === other.id;

function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  // These two say something that only the browser knows.
  if (node.matches("#live, [data-label-was]")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const unused = [...node.childNodes];
  const children = [...fresh.childNodes].map((wanted) => {
    const index = unused.findIndex((child) => isSameKind(child, wanted));
    if (index < 0) return wanted;
    const [kept] = unused.splice(index, 1);
    patch(kept, wanted);
    return kept;
  });
  for (const child of unused) child.remove();
  // Moving an element would blur it, so text is what gives way.
  let place = node.firstChild;
  for (const child of children) {
    while (place && place !== child && place.nodeType === Node.TEXT_NODE) {
      const next = place.nextSibling;
      place.remove();
      place = next;
    }
    if (child === place) place = place.nextSibling;
    else node.insertBefore(child, place);
  }
}

/** `prepare` is given each fresh document. Nothing changes while `isBusy` returns something true. */
export function keepLive(prepare, isBusy) {
  const toggle = document.getElementById("live");
  if (!toggle) return;
  let isOn = true;
  let pointerMovedAt = -Infinity;
  const shouldWait = () =>
    !isOn || document.hidden || isBusy() || performance.now() - pointerMovedAt < POINTER_REST_MS;

  function say(label) {
    toggle.textContent = label;
    toggle.classList.toggle("stalled", label !== "Live");
  }

  async function refresh() {
    const response = await fetch(toggle.dataset.url, { redirect: "manual", signal: AbortSignal.timeout(15000) });
    if (response.status >= 500) throw new Error(response.statusText);
    if (!response.ok) return say("Ended: reload the page");
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (shouldWait()) return;
    prepare(fresh);
    for (const part of document.querySelectorAll("[data-live]")) patch(part, fresh.getElementById(part.id));
    say("Live");
  }

  async function tick(waited) {
    if (!shouldWait()) await refresh().catch(() => say("Reconnecting…"));
    else if (isOn && isBusy()) say("Paused while you select");
    const wait = Math.min(waited * 1.5, EVERY_MS);
    setTimeout(tick, wait, wait);
  }

  toggle.addEventListener("click", () => {
    isOn = !isOn;
    toggle.setAttribute("aria-pressed", isOn);
    say(isOn ? "Live" : "Paused");
  });
  document.addEventListener("pointermove", ({ target }) => {
    if (target.closest?.("tbody")) pointerMovedAt = performance.now();
  });
  setTimeout(tick, FIRST_MS, FIRST_MS);
}
