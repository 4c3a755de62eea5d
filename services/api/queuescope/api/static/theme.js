// Runs before the first paint, so that a chosen theme never flashes the other one.
{
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("queuescope-theme") ?? "";
  document.addEventListener("click", ({ target }) => {
    if (!target.closest("[data-switch-theme]")) return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = next === system ? "" : next;
    localStorage.setItem("queuescope-theme", root.dataset.theme);
  });
}
