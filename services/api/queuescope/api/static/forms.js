// Sends actions in the background and shows their previews and results in a dialog.
{
  const dialog = document.getElementById("dialog");
  const boxesIn = (scope) => [...scope.querySelectorAll("tbody input[type=checkbox]")];

  function showSelection(scope) {
    const boxes = boxesIn(scope);
    const count = boxes.filter((box) => box.checked).length;
    for (const counter of scope.querySelectorAll("[data-count]")) counter.textContent = count;
    const all = scope.querySelector("[data-select-all]");
    if (all) Object.assign(all, { checked: count > 0 && count === boxes.length, indeterminate: count > 0 && count < boxes.length });
  }

  function show(sheet) {
    dialog.replaceChildren(sheet);
    if (!dialog.open) dialog.showModal();
    // Enter must never confirm by accident, so the harmful button does not get the focus.
    dialog.querySelector("input[type=text], input[type=password], select, [data-close]")?.focus();
  }

  function showFailure(form, message) {
    if (!dialog.contains(form)) show(document.getElementById("failure-sheet").content.cloneNode(true));
    Object.assign(dialog.querySelector("[role=alert]"), { textContent: message, hidden: false });
  }

  async function send(form, submitter) {
    const url = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
    const body = new URLSearchParams(new FormData(form, submitter));
    const response = await fetch(url, { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    const answer = new DOMParser().parseFromString(await response.text(), "text/html");
    const sheet = answer.querySelector(".sheet");
    if (!response.ok || !sheet) {
      return showFailure(form, answer.getElementById("failure")?.textContent ?? `The answer had status ${response.status}.`);
    }
    if (sheet.matches("[data-done]")) {
      form.reset();
      for (const scope of document.querySelectorAll("[data-selectable]")) {
        for (const box of boxesIn(scope)) box.checked = false;
        showSelection(scope);
      }
      document.dispatchEvent(new Event("page:changed"));
    }
    show(sheet);
  }

  document.addEventListener("submit", async (event) => {
    const { target: form, submitter } = event;
    if (form.matches("[data-plain]")) return;
    event.preventDefault();
    if (form.getAttribute("method") !== "post") {
      const filled = [...new FormData(form, submitter)].filter(([, value]) => value !== "");
      const url = new URL(form.getAttribute("action"), location.href);
      url.search = new URLSearchParams(filled);
      // To go to the address that is open already would only scroll.
      const isOpen = url.pathname === location.pathname && url.search === location.search;
      location.assign(url);
      return isOpen && url.hash ? location.reload() : undefined;
    }
    // One at a time, or a slow preview could take the place of another just as that is confirmed.
    const { classList } = document.body;
    if (classList.contains("waiting")) return;
    classList.add("waiting");
    await send(form, submitter).catch(() =>
      showFailure(form, "Queuescope did not answer. Check the audit log before you try again: the action may have run."),
    );
    classList.remove("waiting");
  });

  document.addEventListener("change", ({ target }) => {
    if (target.matches("[data-submit]")) target.form.requestSubmit();
    const scope = target.closest("[data-selectable]");
    if (!scope) return;
    if (target.matches("[data-select-all]")) for (const box of boxesIn(scope)) box.checked = target.checked;
    showSelection(scope);
  });

  document.addEventListener("click", (event) => {
    const { target } = event;
    if (target.closest("dialog [data-close]")) {
      event.preventDefault();
      dialog.close();
    }
    const opener = target.closest("[data-open]");
    if (opener) show(document.getElementById(opener.dataset.open).content.cloneNode(true));
    const copier = target.closest("[data-copy]");
    if (copier) {
      // navigator.clipboard is missing over plain HTTP, where many installations run.
      getSelection().selectAllChildren(copier.previousElementSibling);
      if (document.execCommand("copy")) copier.textContent = "Copied";
    }
  });

  // A token is shown once, so it does not stay in the page.
  dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());
  // Going back restores ticks without a change event.
  addEventListener("pageshow", () => document.querySelectorAll("[data-selectable]").forEach(showSelection));
}
