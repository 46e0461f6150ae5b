// The list of buffers: those alive at the chosen step, or all. A model's layers share a row.

function bufferText(buffer) {
  const { name, op, op_name, shape, global_shape, sharding, space, kind } = buffer;
  const facts = [name, op, op_name, shape, global_shape, sharding, space];
  return [...facts, kindLabel(kind), sourceOf(buffer)].join(" ");
}

// The same for buffers that differ only in the numbers in their names.
function layerKey(buffer) {
  const { kind, space, bytes, shape, sharding, op } = buffer;
  const title = bufferTitle(buffer).replace(/\d+/g, "0");
  return [kind, space, bytes, shape, sharding, op, sourceOf(buffer), title].join("\n");
}

// `buffer` speaks for the row. In a folded one, it is the member that is needed soonest.
function foldLayers(buffers, step) {
  const layers = new Map();
  for (const buffer of buffers) {
    const key = layerKey(buffer);
    const use = nextUse(buffer, step) ?? Infinity;
    if (!layers.has(key)) layers.set(key, []);
    layers.get(key).push({ buffer, use, title: bufferTitle(buffer), count: 1 });
  }
  return [...layers].map(([key, members]) => {
    if (members.length === 1) return members[0];
    const soonest = members.reduce((best, member) => (member.use < best.use ? member : best));
    const title = commonName(members.map((member) => member.title));
    return { ...soonest, title, count: members.length, key, members };
  });
}

function nextUseCell(plan, step, { buffer, use }) {
  if (use === Infinity) {
    if (roleOf(buffer) !== "temp") return element("span.muted", "held to the end");
    return element("span.muted", isAlive(buffer, step) ? "in the next trip" : "no more");
  }
  const when = use === step ? "now" : `in ${counted(use - step, "step")}`;
  return twoLines(when, element("span.code", clipped(sourceOf(plan.report.schedule[use] ?? {}))));
}

function bufferColumns(plan, choices) {
  return [
    bytesColumn("Size", (row) => row.count * row.buffer.bytes),
    {
      title: "Count",
      isNumber: true,
      style: "fold",
      value: (row) => row.count,
      cell: (row) => (row.members ? `${formatCount(row.count)} ×` : ""),
    },
    {
      title: "Name",
      style: "widest",
      value: (row) => row.title,
      cell: ({ title, buffer }) =>
        twoLines(element("span.code", clipped(title)), bufferKind(buffer)),
    },
    {
      title: "Shard",
      style: "code.wide",
      value: (row) => row.buffer.shape,
      cell: ({ buffer }) => twoLines(titled(buffer.shape), titled(buffer.sharding)),
    },
    {
      title: "Made by",
      style: "narrow",
      value: ({ buffer }) => `${sourceOf(buffer)} ${buffer.op}`,
      cell: ({ buffer }) =>
        twoLines(
          roleOf(buffer) === "argument" ? "the caller" : titled(buffer.op),
          element("span.code", clipped(sourceOf(buffer))),
        ),
    },
    {
      title: "Next needed",
      isNumber: true,
      style: "narrow",
      value: (row) => row.use,
      cell: (row) => nextUseCell(plan, choices.step, row),
    },
  ];
}

function showBuffers(plan, choices) {
  const card = byId("buffers");
  const holdsChosen = (row) => row.buffer === choices.buffer;
  const table = new Table(card, {
    label: "buffers",
    columns: bufferColumns(plan, choices),
    sortBy: "Size",
    onChoose: (row) => choices.set({ buffer: row.buffer }),
    isChosen: (row) => (row.members ?? [row]).some(holdsChosen),
  });
  let listsAll = false;
  const list = () => {
    const { step, kind } = choices;
    const buffers = plan.report.buffers.filter(
      (buffer) => (listsAll || isAlive(buffer, step)) && choices.isWanted(buffer),
    );
    table.setRows(foldLayers(buffers, step));
    const [own, pinned] = [false, true].map((wanted) =>
      sumOf(buffers, (buffer) => (isOnHost(buffer) === wanted ? buffer.bytes : 0)),
    );
    const bytes = formatBytes(own) + (pinned ? ` and ${formatBytes(pinned)} on the host` : "");
    const only = kind === null ? "" : `, only ${kindLabel(kind).toLowerCase()}`;
    byId("buffers-total").textContent = `${counted(buffers.length, "buffer")}, ${bytes}${only}`;
    byId("list-alive").textContent = `Alive at step ${formatCount(step)}`;
    byId("list-alive").ariaPressed = !listsAll;
    byId("list-all").ariaPressed = listsAll;
  };
  for (const id of ["list-alive", "list-all"])
    byId(id).addEventListener("click", () => {
      listsAll = id === "list-all";
      list();
    });
  const search = searchBox("Search buffers", (query) =>
    choices.set({ matches: searchFor(query, bufferText) }),
  );
  card.querySelector(".controls").append(search);
  onKeys(document, { "/": () => search.focus() });
  choices.watch(["step", "matches", "kind"], list);
  choices.watch(["buffer"], () => table.showChosen());
  list();
}
