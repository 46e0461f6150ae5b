// The top of the page: whether the program fits, and what fills the peak.

function verdictText({ peak_bytes, limit_bytes }) {
  const strong = (bytes) => element("strong", formatBytes(bytes));
  if (limit_bytes === undefined)
    return ["Needs ", strong(peak_bytes), " on each device. There is no limit."];
  const fits = peak_bytes <= limit_bytes;
  return [
    fits ? element("span.badge.good", "Fits") : element("span.badge.bad", "Does not fit"),
    " ",
    strong(peak_bytes),
    ` of ${formatBytes(limit_bytes)} on each device, `,
    fits
      ? ["with ", strong(limit_bytes - peak_bytes), " to spare."]
      : ["over by ", strong(peak_bytes - limit_bytes), "."],
  ];
}

function peakBar(report, kinds) {
  const hasMark = isLimitInScale(report);
  const whole = Math.max(report.peak_bytes, hasMark ? report.limit_bytes : 0);
  const parts = kinds.map(({ kind, bytes }) => {
    const part = block("div", bytes / whole, kindCssColor(kind));
    part.title = `${kindLabel(kind)}: ${formatBytes(bytes)}`;
    return part;
  });
  const share = report.limit_bytes / whole;
  const mark = hasMark
    ? fill(block(share < 0.1 ? "div.limit.early" : "div.limit", share), element("span", "limit"))
    : report.limit_bytes !== undefined && element("div.limit.far", element("span", "limit →"));
  return [element("div.parts", parts), mark];
}

function peakKind({ kind, bytes }, ...details) {
  const amount = element("strong", formatBytes(bytes));
  const item = element("li", element("div", labelledSwatch(kind)), amount, details);
  item.title = kindMeaning(kind);
  return item;
}

// Those too small to show in the bar get a quieter line of their own.
function showPeakKinds(kinds, peakBytes) {
  const isSlight = ({ bytes }) => bytes < peakBytes / 1000;
  const share = ({ bytes }) => element("span.detail", ` ${formatShare(bytes, peakBytes)}`);
  const main = kinds.filter((entry) => !isSlight(entry));
  fill(byId("peak-kinds"), main.map((entry) => peakKind(entry, share(entry))));
  fill(byId("slight-kinds"), kinds.filter(isSlight).map((entry) => peakKind(entry)));
}

function figuresOf(report) {
  const figure = (term, value, note) => definition(term, element("strong", value), note);
  const waiting = `, ${formatTime(report.exposed_nanoseconds)} of it waiting for collectives`;
  return [
    report.reserve_bytes > 0 &&
      figure("Reserve", formatBytes(report.reserve_bytes), " outside the plan, estimated"),
    report.moves.length > 0 && figure("Before moves", formatBytes(report.unfitted_peak_bytes)),
    figure(
      "Modelled time",
      formatTime(report.step_nanoseconds),
      report.exposed_nanoseconds > 0 && waiting,
    ),
    report.wire_bytes > 0 && figure("Sent", formatBytes(report.wire_bytes)),
    report.flops > 0 && figure("Matmuls", formatFlops(report.flops)),
  ];
}

function showVerdict({ report, deviceCount }) {
  const axes = report.mesh.map(({ name, size }) => `${name}=${size}`).join(", ");
  const kinds = report.kinds.filter(({ bytes }) => bytes);
  document.title = `${report.name}: meshc memory report`;
  fill(byId("program"), report.name);
  fill(byId("devices"), `on ${formatCount(deviceCount)} × ${report.target}`, axes && ` (${axes})`);
  fill(byId("verdict-text"), verdictText(report));
  fill(byId("peak-bar"), peakBar(report, kinds));
  showPeakKinds(kinds, report.peak_bytes);
  fill(byId("figures"), figuresOf(report));
}
