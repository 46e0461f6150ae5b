// Reads the embedded report and sets up each part of the page. docs/report.md defines its fields.

// The largest temporary at the peak, which is the likeliest thing to be asked about.
function firstBufferShown({ report, device }) {
  const candidates = device.temporaries.length ? device.temporaries : report.buffers;
  return candidates
    .filter((buffer) => isAlive(buffer, report.peak_step))
    .reduce((largest, buffer) => (largest?.bytes >= buffer.bytes ? largest : buffer), null);
}

function showContents() {
  const headings = [...document.querySelectorAll("section:not([hidden]) h2")];
  const links = headings.map((heading) => {
    const link = element("a", heading.textContent);
    link.href = `#${heading.closest("section").id}`;
    return link;
  });
  fill(byId("contents"), links);
}

document.addEventListener("DOMContentLoaded", () => {
  const report = JSON.parse(byId("report").textContent);
  const plan = new Plan(report);
  const choices = new Choices(plan);
  choices.set({ buffer: firstBufferShown(plan) });
  startTheme(choices);
  showVerdict(plan);
  showAdvice(report);
  showComparison(report);
  showSchedule(plan, choices);
  showBuffers(plan, choices);
  showInspector(plan, choices);
  new Placement(plan, choices);
  showAutoShard(report);
  showTraffic(report);
  showMoves(report);
  showContents();
});
