// What looks wrong in the program, and the cures that were tried.

function showEntries(id, entries) {
  byId(id).hidden = entries.length === 0;
  fill(byId(id).querySelector("ol"), entries);
}

function findingEntry(finding) {
  return element(
    "li",
    element("strong", formatBytes(finding.bytes)),
    element(
      "div",
      element("p", finding.message),
      element("p.muted", finding.advice),
      element("p.detail.code", sourceOf(finding)),
    ),
  );
}

// Lines break before a flag if they can, and not within its value.
function commandText(command) {
  const parts = command.split(/ (?=--)/).map((part, i) => [i > 0 && " ", element("span", part)]);
  return element("code.command", parts);
}

function cureEntry(cure, report) {
  const hasLimit = cure.limit_bytes !== undefined;
  const verdict = cure.fits ? element("span.tag.good", "fits") : element("span.tag.bad", "over");
  const memory = formatChange(cure.peak_bytes - report.peak_bytes, formatBytes);
  const time = formatChange(cure.step_nanoseconds - report.step_nanoseconds, formatTime);
  return element(
    "li",
    element("div", element("strong", formatBytes(cure.peak_bytes)), hasLimit && verdict),
    element(
      "div",
      element("p", cure.description),
      element(
        "p.detail",
        `Peak ${memory}, modelled time ${time}`,
        hasLimit && `, limit ${formatBytes(cure.limit_bytes)}`,
      ),
      commandText(cure.command),
    ),
  );
}

function showWarnings(warnings) {
  byId("warnings").hidden = warnings.length === 0;
  showTable(byId("warnings"), warnings, {
    label: "warnings",
    sortBy: "Size",
    columns: [
      bytesColumn("Size", (warning) => warning.bytes),
      { title: "Count", isNumber: true, value: (warning) => warning.count },
      { title: "Message", style: "prose", value: (warning) => warning.message },
      sourceColumn(),
    ],
  });
}

function showAdvice(report) {
  showEntries("findings", report.findings.map(findingEntry));
  showEntries("cures", report.cures.map((cure) => cureEntry(cure, report)));
  showWarnings(report.warnings);
}
