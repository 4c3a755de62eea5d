// Sends actions in the background and shows their previews and results in a dialog.
{
  const dialog = document.getElementById("dialog");
  const boxesIn = (scope) => [...scope.querySelectorAll("tbody input[type=checkbox]")];

  const documentOf = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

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
    document.dispatchEvent(new Event("sheet:shown"));
    // Enter must never confirm by accident, so the harmful button does not get the focus.
    dialog.querySelector("input[type=text], input[type=password], select, [data-close]")?.focus();
  }

  function showFailure(form, message) {
    if (!dialog.contains(form)) show(document.getElementById("failure-sheet").content.cloneNode(true));
    Object.assign(dialog.querySelector(".notice[role=alert]"), { textContent: message, hidden: false });
  }

  // Returns the field that the problem now stands beside, if `scope` has it.
  function showProblem(scope, { field, problem }) {
    const name = field?.split(".").findLast((part) => isNaN(part));
    const input = name && scope.querySelector(`[name="${CSS.escape(name)}"]:not([type=hidden])`);
    if (!input) return null;
    const label = input.ariaLabel ?? (input.labels[0].querySelector("span") ?? input.labels[0]).firstChild.textContent;
    const note = Object.assign(document.createElement("span"), { className: "problem", role: "alert" });
    note.textContent = `“${label.trim()}” ${problem}`;
    note.dataset.keep = "";
    input.ariaInvalid = "true";
    input.after(note);
    return input;
  }

  async function showRefusal(form, response) {
    const failure = (await documentOf(response)).getElementById("failure");
    const input = failure && showProblem(form, failure.dataset);
    if (input) return input.focus();
    showFailure(form, failure?.textContent ?? `The answer had status ${response.status}.`);
  }

  function clearProblems(form) {
    for (const note of form.querySelectorAll(".problem")) note.remove();
    for (const input of form.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
  }

  function isChanged(input) {
    if (input.type === "checkbox") return input.checked !== input.defaultChecked;
    if (!input.options) return input.value !== input.defaultValue;
    return input.selectedIndex !== Math.max([...input.options].findIndex((option) => option.defaultSelected), 0);
  }

  async function visit(form, submitter) {
    const url = new URL(form.getAttribute("action"), location.href);
    url.search = new URLSearchParams([...new FormData(form, submitter)].filter(([, value]) => value !== ""));
    const response = await fetch(url, { headers: { "Queuescope-Check-Only": "1" } }).catch(() => null);
    if (response?.status === 400) return showRefusal(form, response);
    // To go to the address that is open already would only scroll.
    const isOpen = url.pathname === location.pathname && url.search === location.search;
    isOpen ? location.reload() : location.assign(url);
  }

  async function send(form, submitter) {
    const url = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
    const body = new URLSearchParams(new FormData(form, submitter));
    if (form.matches("[data-edits]")) {
      for (const input of form.querySelectorAll("input, select")) if (isChanged(input)) body.append("changed", input.name);
    }
    const response = await fetch(url, { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    if (!response.ok) return showRefusal(form, response);
    const sheet = (await documentOf(response)).querySelector(".sheet");
    if (!sheet) return showFailure(form, "The answer was not Queuescope's.");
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
    clearProblems(form);
    if (form.getAttribute("method") !== "post") return visit(form, submitter);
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

  for (const notice of document.querySelectorAll("[data-ignored]")) {
    const input = showProblem(document, notice.dataset);
    if (!input) continue;
    input.value = new URLSearchParams(location.search).get(input.name);
    notice.hidden = true;
  }

  // A token is shown once, so it does not stay in the page.
  dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());
  // Going back restores ticks without a change event.
  addEventListener("pageshow", () => document.querySelectorAll("[data-selectable]").forEach(showSelection));
}
