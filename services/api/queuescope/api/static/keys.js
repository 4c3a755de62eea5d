// Keyboard shortcuts. A control names its own keys in `data-keys`.
{
  let prefix = "";

  function moveBy(rows) {
    const links = [...document.querySelectorAll("#page tbody tr")].map((row) => row.querySelector("a")).filter(Boolean);
    const here = links.findIndex((link) => link.closest("tr").contains(document.activeElement));
    links[Math.max(here + rows, 0)]?.focus();
  }

  const onRows = {
    j: () => moveBy(1),
    k: () => moveBy(-1),
    x: () => document.activeElement.closest("tr")?.querySelector("[type=checkbox]")?.click(),
    "/": () => document.querySelector("[type=search]")?.select(),
  };

  document.addEventListener("keydown", (event) => {
    const typing = event.target.closest("input:not([type=checkbox]), select, textarea, dialog");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const keys = prefix + event.key;
    prefix = keys === "g" ? "g " : "";
    const control = document.querySelector(`[data-keys="${CSS.escape(keys)}"]`);
    if (!control && !onRows[keys]) return;
    event.preventDefault();
    control ? control.click() : onRows[keys]();
  });

  document.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
}
