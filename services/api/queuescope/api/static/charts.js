// The server draws the charts. This adds the read-out under the pointer, and sparklines for queues without history.
{
  const MOST_POINTS = 60;
  const LOWEST_TOP = 10;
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

  function showReadout({ target, clientX }) {
    const svg = target.closest?.("svg[data-points]");
    if (!svg) return;
    const { left, width } = svg.getBoundingClientRect();
    const x = ((clientX - left) / width) * svg.viewBox.baseVal.width;
    const [at, text] = JSON.parse(svg.dataset.points).reduce((a, b) => (Math.abs(a[0] - x) <= Math.abs(b[0] - x) ? a : b));
    svg.querySelector(".cursor").setAttribute("d", `M${at} 0V${svg.viewBox.baseVal.height}`);
    svg.closest(".chart").querySelector("output").textContent = text;
  }

  document.addEventListener("pointermove", showReadout);
  document.addEventListener("pointerdown", showReadout);
  document.addEventListener("page:refreshed", drawSeenDepths);
  drawSeenDepths();
}
