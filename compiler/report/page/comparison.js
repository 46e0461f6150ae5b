// This report beside the one given with --against.

function changeText(change, format) {
  const tone = change > 0 ? ".bad" : change < 0 ? ".good" : ".muted";
  return element(`span${tone}`, formatChange(change, format));
}

function showComparedTable(id, title, rows, firstColumns) {
  const change = (row) => row.bytes - row.other_bytes;
  fill(byId(id), element("div.heading", element("h3", `At the peak, by ${title}`)));
  showTable(byId(id), rows, {
    label: `${title}s`,
    emptyText: rows.length ? undefined : `No ${title} differs.`,
    columns: [
      ...firstColumns,
      {
        title: "Change",
        isNumber: true,
        value: change,
        cell: (row) => changeText(change(row), formatBytes),
      },
      bytesColumn("This", (row) => row.bytes),
      bytesColumn("Other", (row) => row.other_bytes),
    ],
  });
}

function showComparison(report) {
  const { against } = report;
  if (!against) return;
  const figure = (term, field, format) =>
    definition(
      term,
      element("strong", changeText(report[field] - against[field], format)),
      `${report[field] === against[field] ? "," : " against"} ${format(against[field])}`,
    );
  byId("comparison").hidden = false;
  fill(byId("compared-with"), `With ${against.name}`);
  fill(
    byId("compared-figures"),
    figure("Peak", "peak_bytes", formatBytes),
    figure("Modelled time", "step_nanoseconds", formatTime),
    figure("Sent", "wire_bytes", formatBytes),
    figure("Matmuls", "flops", formatFlops),
  );
  const kinds = against.kinds.filter((row) => row.bytes || row.other_bytes);
  showComparedTable("compared-kinds", "kind", kinds, [
    { title: "Kind", value: (row) => kindLabel(row.kind), cell: (row) => labelledSwatch(row.kind) },
  ]);
  showComparedTable("compared-lines", "line", against.lines, [
    // What has no line, as an argument has none, comes with its kind in place of an op.
    {
      title: "Source",
      style: "line",
      value: (row) => `${sourceOf(row)} ${row.op}`.trim(),
      cell: (row) => [
        Boolean(row.source_file) && [element("span.code", clipped(sourceOf(row))), " "],
        element("span.muted", row.op),
      ],
    },
  ]);
}
