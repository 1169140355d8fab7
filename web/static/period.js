// The log's Time menu and its From field both set a start, so the one that is chosen last replaces the other.
const custom = document.getElementById("custom-time");
const form = custom.form;
const { within, since, until } = form.elements;

within.addEventListener("change", () => {
  if (custom.selected) return;
  since.value = until.value = "";
  custom.hidden = true;
});

for (const field of [since, until]) {
  field.addEventListener("input", () => {
    const isCustom = Boolean(since.value || (until.value && !within.value));
    custom.hidden = !isCustom;
    custom.selected = isCustom;
  });
}

// After Back, the list is the one that the page came with, so the form must be too.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  form.reset();
  custom.hidden = !custom.selected;
});
