// What the plan costs in time: the traffic along each mesh axis, and the moves made to fit.

function showTraffic({ traffic }) {
  const total = sumOf(traffic, ({ bytes }) => bytes);
  const rows = traffic.map(({ axes, bytes, lines }) => ({
    key: axes,
    axes,
    bytes,
    members: lines.length ? lines : undefined,
  }));
  const isAxis = (row) => row.axes !== undefined;
  byId("traffic").hidden = rows.length === 0;
  showTable(byId("traffic"), rows, {
    label: "traffic",
    sortBy: "Sent",
    startsOpen: true,
    columns: [
      {
        title: "Axes and collective",
        style: "fold.wide",
        value: (row) => row.axes ?? row.op,
        cell: (row) => (isAxis(row) ? element("strong", row.axes) : row.op),
      },
      bytesColumn("Sent", (row) => row.bytes),
      {
        title: "Share",
        isNumber: true,
        style: "wide",
        value: (row) => row.bytes,
        cell: ({ bytes }) => element("div.share", meter(bytes / total), formatShare(bytes, total)),
      },
      {
        title: "Count",
        isNumber: true,
        value: (row) => row.count ?? 0,
        cell: (row) => (isAxis(row) ? "" : `${formatCount(row.count)} ×`),
      },
      { title: "Shape", style: "code.wide", value: (row) => row.shape ?? "" },
      sourceColumn(),
    ],
  });
}

function showMoves({ moves }) {
  byId("moves").hidden = moves.length === 0;
  showTable(byId("moves"), moves, {
    label: "moves",
    sortBy: "Saves",
    columns: [
      bytesColumn("Saves", (move) => move.saved_bytes),
      {
        title: "Time",
        isNumber: true,
        value: (move) => move.added_nanoseconds,
        cell: (move) => formatChange(move.added_nanoseconds, formatTime),
      },
      {
        title: "Count",
        isNumber: true,
        value: (move) => move.count,
        cell: (move) => `${formatCount(move.count)} ×`,
      },
      { title: "Move", value: ({ kind, pieces }) => (pieces ? `${kind} in ${pieces}` : kind) },
      { title: "Shape", style: "code", value: (move) => move.shape },
      {
        title: "Name",
        style: "code.widest",
        value: (move) => `${move.op_name} ${move.op}`,
        cell: (move) => clipped(shortOpName(move.op_name) || move.op),
      },
      sourceColumn(),
    ],
  });
}
