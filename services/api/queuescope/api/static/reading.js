// Times in the browser's zone, and the whole text of whatever is cut short.
{
  const KEY = "queuescope-local-times";
  const switcher = document.querySelector("[data-switch-zone]");

  function written(at) {
    const timeZone = localStorage.getItem(KEY) ? undefined : "UTC";
    const zone = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "short" }).formatToParts(at).at(-1).value;
    // Swedish writes dates year first, as the server does.
    return `${at.toLocaleString("sv", { timeZone })} ${zone}`;
  }

  function showTimes() {
    switcher.textContent = localStorage.getItem(KEY) ? "Local" : "UTC";
    for (const time of document.querySelectorAll("time")) {
      time[time.title ? "title" : "textContent"] = written(new Date(time.dateTime));
    }
  }

  switcher.addEventListener("click", () => {
    localStorage.getItem(KEY) ? localStorage.removeItem(KEY) : localStorage.setItem(KEY, "on");
    showTimes();
  });
  for (const name of ["DOMContentLoaded", "page:refreshed", "sheet:shown"]) {
    document.addEventListener(name, () => localStorage.getItem(KEY) && showTimes());
  }

  document.addEventListener("pointerover", ({ target }) => {
    const cut = target.closest(".ending, .clip > small, .clip");
    if (cut && !cut.title && cut.scrollWidth > cut.clientWidth) cut.title = cut.innerText.trim();
  });
}
