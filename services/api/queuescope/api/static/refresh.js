// Fetches the page again and morphs it in place, leaving alone whatever the user has done to it.
{
  const INTERVAL_MS = 5000;
  const PENDING_INTERVAL_MS = 1000;
  const TIMEOUT_MS = 10000;
  const page = document.getElementById("page");
  const indicator = document.getElementById("live");
  const stale = document.getElementById("stale");
  let timer;
  let newest = 0;
  let paused = false;
  let updatedAt = new Date();

  // What is marked to keep stays until the server gives it another version.
  const isKept = (old, fresh) => old.matches?.("[data-keep]") && old.dataset.version === fresh.dataset.version;
  const callbacks = {
    beforeNodeRemoved: (old) => !old.matches?.(".problem"),
    beforeNodeMorphed: (old, fresh) =>
      !isKept(old, fresh) && !old.matches?.("input:not([type=hidden]), select, textarea, [data-selectable]:has(tbody :checked)"),
    beforeAttributeUpdated: (name, element) => !(name === "open" && element.matches("details")),
  };

  function schedule() {
    clearTimeout(timer);
    // A page that is not live still waits for what it has begun to read.
    const pending = page.querySelector("[data-pending]");
    if (!(indicator || pending) || paused || document.hidden) return;
    timer = setTimeout(refresh, pending ? PENDING_INTERVAL_MS : INTERVAL_MS);
  }

  async function read() {
    const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    // The session has ended, and the redirect leads to sign-in.
    if (response.redirected) location.assign(response.url);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const role = fresh.body.dataset.role;
    if (role && role !== document.body.dataset.role) location.reload();
    // The status does not tell: a page whose link has a bad date is whole, and has 400.
    const failure = fresh.getElementById("failure");
    if (!failure && fresh.getElementById("page")) return fresh;
    throw new Error(failure?.textContent ?? `The answer had status ${response.status}.`);
  }

  async function refresh() {
    clearTimeout(timer);
    const turn = ++newest;
    const fresh = await read().catch((error) => error);
    if (turn !== newest) return;
    const failed = fresh instanceof Error;
    if (failed) {
      const reason = fresh.name === "Error" ? fresh.message : "Queuescope does not answer.";
      stale.textContent = `These figures are stale, from ${updatedAt.toISOString().slice(11, 19)} UTC. ${reason}`;
    } else {
      Idiomorph.morph(page, [...fresh.getElementById("page").childNodes], { morphStyle: "innerHTML", callbacks });
      for (const part of fresh.querySelectorAll("[data-refreshed]")) document.getElementById(part.id)?.replaceWith(part);
      updatedAt = new Date();
      document.dispatchEvent(new Event("page:refreshed"));
    }
    stale.hidden = !failed;
    showState();
    schedule();
  }

  function showState() {
    if (indicator) indicator.textContent = indicator.dataset.state = !stale.hidden ? "Stale" : paused ? "Paused" : "Live";
  }

  indicator?.addEventListener("click", () => {
    paused = !paused;
    showState();
    paused ? schedule() : refresh();
  });
  document.addEventListener("visibilitychange", () => (indicator && !paused && !document.hidden ? refresh() : schedule()));
  document.addEventListener("page:changed", refresh);
  schedule();
}
