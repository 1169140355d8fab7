// Previews the code as it is typed. Without this, the Preview button does the same.
const form = document.getElementById("editor");
let timer, isAsking, isStale;

async function preview() {
  if (isAsking) return void (isStale = true);
  [isAsking, isStale] = [true, false];
  const shown = document.getElementById("preview");
  try {
    const body = new URLSearchParams([...new FormData(form), ["preview", "yes"]]);
    const page = await (await fetch(location.href, { method: "POST", body })).text();
    shown.replaceChildren(...new DOMParser().parseFromString(page, "text/html").getElementById("preview").childNodes);
  } catch {
    shown.textContent = "The preview could not be loaded. Copy your code before you reload the page.";
  }
  isAsking = false;
  if (isStale) preview();
}

form.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(preview, 300);
});
