// Keyboard shortcuts. A control names its own keys in `data-keys`.
{
  let prefix = "";

  function moveBy(rows) {
    const stops = [...document.querySelectorAll("#page tbody tr")]
      .map((row) => row.querySelector("a") ?? row.querySelector("input, button"))
      .filter(Boolean);
    const here = stops.findIndex((stop) => stop.closest("tr").contains(document.activeElement));
    stops[Math.max(here + rows, 0)]?.focus();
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
