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
  const mark = hasMark && block(share < 0.1 ? "div.limit.early" : "div.limit", share);
  return [element("div.parts", parts), mark && fill(mark, element("span", "limit"))];
}

function peakKind({ kind, bytes }, peakBytes) {
  const isSlight = bytes < peakBytes / 1000;
  const item = element(
    isSlight ? "li.slight" : "li",
    element("div", labelledSwatch(kind)),
    element("strong", formatBytes(bytes)),
    !isSlight && element("span.detail", ` ${formatShare(bytes, peakBytes)}`),
  );
  item.title = kindMeaning(kind);
  return item;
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
    report.flops > 0 && figure("Dots", formatFlops(report.flops)),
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
  fill(byId("peak-kinds"), kinds.map((entry) => peakKind(entry, report.peak_bytes)));
  fill(byId("figures"), figuresOf(report));
}
