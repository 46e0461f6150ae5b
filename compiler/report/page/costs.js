// What the plan costs in time: the traffic along each mesh axis, and the moves made to fit.

const TRAFFIC_ROWS_IN_VIEW = 14;

// The line that sends the most along an axis, over all its collectives.
function mainSource({ members = [], bytes }) {
  const sent = new Map();
  for (const line of members.filter(sourceOf))
    sent.set(sourceOf(line), (sent.get(sourceOf(line)) ?? 0) + line.bytes);
  const [source, most] = [...sent].sort((a, b) => b[1] - a[1])[0] ?? [];
  return source && element("span.muted", clipped(`${source} (${formatShare(most, bytes)})`));
}

function showTraffic({ traffic }) {
  const total = sumOf(traffic, ({ bytes }) => bytes);
  const rows = traffic.map(({ axes, bytes, lines }) => ({
    key: axes,
    axes,
    bytes,
    members: lines.length ? lines : undefined,
  }));
  // One axis's lines must not push another axis out of sight.
  const rowsAboveLast = sumOf(traffic.slice(0, -1), ({ lines }) => 1 + lines.length);
  const isAxis = (row) => row.axes !== undefined;
  byId("traffic").hidden = rows.length === 0;
  showTable(byId("traffic"), rows, {
    label: "traffic",
    sortBy: "Sent",
    startsOpen: rowsAboveLast < TRAFFIC_ROWS_IN_VIEW,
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
      {
        ...sourceColumn(),
        cell: (row) => (isAxis(row) ? mainSource(row) : clipped(sourceOf(row))),
      },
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
