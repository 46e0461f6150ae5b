// The top of the page: whether the program fits, and what fills the peak.

function standing({ peak, limit, fits }, where) {
  const strong = (bytes) => element("strong", formatBytes(bytes));
  if (limit === undefined) return ["Needs ", strong(peak), ` ${where}. There is no limit.`];
  return [
    strong(peak),
    ` of ${formatBytes(limit)} ${where}, `,
    fits ? ["with ", strong(limit - peak), " to spare."] : ["over by ", strong(peak - limit), "."],
  ];
}

function verdictBadge({ device, host }) {
  if (!device.fits || !host.fits) return [element("span.badge.bad", "Does not fit"), " "];
  return device.limit !== undefined && [element("span.badge.good", "Fits"), " "];
}

function peakBar({ peak, limit, isLimitInScale }, kinds) {
  const whole = Math.max(peak, isLimitInScale ? limit : 0);
  const parts = kinds.map(({ kind, bytes }) => {
    const part = block("div", bytes / whole, kindCssColor(kind));
    part.title = `${kindLabel(kind)}: ${formatBytes(bytes)}`;
    return part;
  });
  const share = limit / whole;
  const mark = isLimitInScale
    ? fill(block(share < 0.1 ? "div.limit.early" : "div.limit", share), element("span", "limit"))
    : limit !== undefined && element("div.limit.far", element("span", "limit →"));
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
  const awaited = report.host_bytes > 0 ? "collectives and copies" : "collectives";
  const waiting = `, ${formatTime(report.exposed_nanoseconds)} of it waiting for ${awaited}`;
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
    DIRECTIONS.map(
      ({ field, label }) => report[field] > 0 && figure(label, formatBytes(report[field])),
    ),
    report.flops > 0 && figure("Matmuls", formatFlops(report.flops)),
  ];
}

function showVerdict(plan) {
  const { report, deviceCount, device, host } = plan;
  const axes = report.mesh.map(({ name, size }) => `${name}=${size}`).join(", ");
  const kinds = report.kinds.filter(({ bytes }) => bytes);
  document.title = `${report.name}: meshc memory report`;
  fill(byId("program"), report.name);
  fill(byId("devices"), `on ${formatCount(deviceCount)} × ${report.target}`, axes && ` (${axes})`);
  fill(byId("verdict-text"), verdictBadge(plan), standing(device, "on each device"));
  byId("host-verdict").hidden = !host.peak && !host.limit;
  fill(byId("host-verdict"), standing(host, "of pinned host memory for each device"));
  fill(byId("peak-bar"), peakBar(device, kinds));
  showPeakKinds(kinds, report.peak_bytes);
  fill(byId("figures"), figuresOf(report));
}
