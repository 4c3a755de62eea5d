// The server draws the charts. This adds the read-out, zooming, and sparklines for queues without history.
{
  const MOST_POINTS = 60;
  const LOWEST_TOP = 10;
  const LEAST_DRAG_PIXELS = 12;
  const seen = new Map();

  function drawSeenDepths() {
    for (const svg of document.querySelectorAll("svg[data-depth]")) {
      const { depth } = svg.dataset;
      const row = svg.closest("tr").id;
      const depths = [...(seen.get(row) ?? []), depth === "" ? null : Number(depth)].slice(-MOST_POINTS);
      seen.set(row, depths);
      const { width, height } = svg.viewBox.baseVal;
      const peak = Math.max(LOWEST_TOP, ...depths);
      const steps = depths.map((value, index) => {
        if (value === null) return "";
        const x = depths.length > 1 ? (index * width) / (depths.length - 1) : width;
        const point = `${x} ${height - (value / peak) * height}`;
        return (depths[index - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
      });
      svg.querySelector(".line").setAttribute("d", steps.join(""));
    }
  }

  function across(svg, clientX) {
    const { left, width } = svg.getBoundingClientRect();
    return Math.min(Math.max((clientX - left) / width, 0), 1) * svg.viewBox.baseVal.width;
  }

  function readOut(svg, [at, text]) {
    svg.querySelector(".cursor").setAttribute("d", `M${at} 0V${svg.viewBox.baseVal.height}`);
    svg.closest(".chart").querySelector("output").textContent = text;
  }

  function readAtPointer({ target, clientX }) {
    const svg = target.closest?.("svg[data-points]");
    if (!svg) return;
    const x = across(svg, clientX);
    readOut(svg, JSON.parse(svg.dataset.points).reduce((a, b) => (Math.abs(a[0] - x) <= Math.abs(b[0] - x) ? a : b)));
  }

  function readByKey({ target: svg, key }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step || !svg.matches?.("svg[data-points]")) return;
    const points = JSON.parse(svg.dataset.points);
    svg.position = Math.min(Math.max((svg.position ?? points.length) + step, 0), points.length - 1);
    readOut(svg, points[svg.position]);
  }

  function dragToZoom(down) {
    const svg = down.target.closest?.("svg[data-start]");
    if (!svg || down.button) return;
    const { width, height } = svg.viewBox.baseVal;
    const chosen = svg.querySelector(".chosen");
    const edges = ({ clientX }) => [down.clientX, clientX].map((x) => across(svg, x)).sort((a, b) => a - b);
    const dragging = new AbortController();
    const on = (name, listener) => document.addEventListener(name, listener, { signal: dragging.signal });
    const stop = () => (dragging.abort(), chosen.removeAttribute("d"));
    on("pointermove", (move) => chosen.setAttribute("d", `M${edges(move).join(` 0V${height}H`)}V0z`));
    on("pointercancel", stop);
    on("keydown", ({ key }) => key === "Escape" && stop());
    on("pointerup", (up) => {
      stop();
      if (Math.abs(up.clientX - down.clientX) < LEAST_DRAG_PIXELS) return;
      const [start, end] = [svg.dataset.start, svg.dataset.end].map(Date.parse);
      const [from, to] = edges(up).map((x) => new Date(start + ((end - start) * x) / width).toISOString());
      const url = new URL(location);
      url.searchParams.delete("hours");
      url.searchParams.set("date_from", from);
      url.searchParams.set("date_to", to);
      if (from < to) location.assign(url);
    });
  }

  document.addEventListener("pointermove", readAtPointer);
  document.addEventListener("pointerdown", readAtPointer);
  document.addEventListener("pointerdown", dragToZoom);
  document.addEventListener("keydown", readByKey);
  document.addEventListener("page:refreshed", drawSeenDepths);
  drawSeenDepths();
}
