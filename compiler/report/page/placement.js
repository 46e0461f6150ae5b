// Two pictures of how the chosen tensor lies on the mesh: the tensor cut into shards, and the
// devices. A shard has the same colour and number in both.

const TENSOR_HEIGHT = 128;
const MOST_ROWS = 8;
const MESH_HEIGHT = 200;
const LARGEST_DEVICE_CELL = 34;

// Lightness rises along with the hue, so the order shows without colour vision.
function shardColor(shard, shardCount) {
  const along = shardCount > 1 ? shard / (shardCount - 1) : 0.3;
  return `oklch(${0.62 + 0.28 * along} 0.11 ${275 - 175 * along})`;
}

// The grid of devices with the largest cells, preferring rows that end where a mesh axis does.
function deviceGrid(mesh, deviceCount, width) {
  const axes = mesh.filter((axis) => axis.size > 1);
  const axesInRow = new Map();
  let product = 1;
  for (let i = axes.length - 1; i >= 0; i--) axesInRow.set((product *= axes[i].size), i);
  let best = { score: 0 };
  for (let columns = 1; columns <= deviceCount; columns++) {
    const rows = Math.ceil(deviceCount / columns);
    const cell = Math.min(width / columns, MESH_HEIGHT / rows, LARGEST_DEVICE_CELL);
    const evenness = deviceCount % columns ? 1 : 1.5;
    const score = cell * (axesInRow.has(columns) ? (rows > 1 ? 2.5 : 2) : evenness);
    if (score >= best.score) best = { score, columns, rows, cell: Math.max(1, Math.floor(cell)) };
  }
  const names = (some) => some.map((axis) => axis.name).join(" × ");
  const split = axesInRow.get(best.columns);
  const order = `in order, ${best.columns} to a row`;
  const down = split > 0 ? `${names(axes.slice(0, split))} down, ` : "";
  const layout = split === undefined ? order : `${down}${names(axes.slice(split))} across`;
  return { ...best, caption: deviceCount > 1 ? `The devices: ${layout}` : "The one device" };
}

function drawHatching(context, x, y, width, height) {
  if (width <= 0 || height <= 0) return;
  context.save();
  context.beginPath();
  context.rect(x, y, width, height);
  context.clip();
  context.fillStyle = themeValue("card");
  context.globalAlpha = 0.6;
  context.fill();
  context.beginPath();
  for (let start = x - height; start < x + width; start += 4) {
    context.moveTo(start, y + height);
    context.lineTo(start + height, y);
  }
  context.strokeStyle = themeValue("muted");
  context.lineWidth = 1;
  context.stroke();
  context.restore();
}

class Placement {
  #device = 0;
  #tiling = null;
  #grid = null;

  constructor(plan, choices) {
    Object.assign(this, { plan, choices });
    const devices = byId("mesh-picture");
    devices.ariaValueMax = plan.deviceCount - 1;
    choices.watch(["buffer", "theme"], () => this.#show());
    // Not the pictures' own box, whose height changes by drawing them.
    new ResizeObserver(() => this.#show()).observe(byId("placement").querySelector("h3"));
    const point = (event) => {
      const { x, y } = pointerIn(devices, event);
      const { cell, columns } = this.#grid;
      this.#choose(Math.floor(y / cell) * columns + clamp(Math.floor(x / cell), 0, columns - 1));
    };
    devices.addEventListener("pointermove", point);
    devices.addEventListener("pointerdown", point);
    onKeys(devices, {
      ArrowLeft: () => this.#choose(this.#device - 1),
      ArrowRight: () => this.#choose(this.#device + 1),
      ArrowUp: () => this.#choose(this.#device - this.#grid.columns),
      ArrowDown: () => this.#choose(this.#device + this.#grid.columns),
    });
  }

  #choose(device) {
    if (device < 0 || device >= this.plan.deviceCount || device === this.#device) return;
    this.#device = device;
    this.#show();
  }

  #show() {
    const { buffer } = this.choices;
    const isKnown = Boolean(buffer?.global_shape);
    byId("placement-pictures").hidden = !isKnown;
    if (!isKnown) {
      fill(byId("placement-text"), "Each device has its own. It is not a shard of a known tensor.");
      return;
    }
    this.#tiling = new Tiling(buffer, this.plan.deviceCount);
    const width = byId("placement-pictures").clientWidth;
    fill(byId("placement-text"), this.#describeSplit());
    this.#drawTensor(width);
    this.#drawDevices(width);
    this.#describeDevice();
  }

  #describeSplit() {
    const { shardCount, copies, deviceCount } = this.#tiling;
    if (deviceCount === 1) return "The one device holds all of it.";
    if (shardCount === 1) return `Replicated: each of ${formatCount(copies)} devices holds it all.`;
    const holders = copies === 1 ? "one device" : counted(copies, "device");
    return `Cut into ${counted(shardCount, "shard")}, each on ${holders}.`;
  }

  #describeDevice() {
    const [tiling, device] = [this.#tiling, this.#device];
    const ranges = tiling.rangesOf(device).map(([start, end]) => `${start}:${end}`);
    const padding = 1 - tiling.filledShareOf(device);
    const place = meshCoordinates(this.plan.report.mesh, device);
    const text = fill(
      byId("device-text"),
      element("strong", `Device ${device}`),
      place && ` (${place})`,
      " holds ",
      padding === 1 ? "only padding" : element("span.code", `[${ranges.join(", ")}]`),
      padding > 0 && padding < 1 && `, and ${formatShare(padding, 1)} padding`,
      ".",
    ).textContent;
    Object.assign(byId("mesh-picture"), { ariaValueNow: device, ariaValueText: text });
  }

  #drawShard(context, shard, x, y, width, height) {
    const gap = (size) => (size >= 12 ? 2 : size >= 4 ? 1 : 0);
    context.fillStyle = shardColor(shard, this.#tiling.shardCount);
    context.fillRect(x, y, Math.max(1, width - gap(width)), Math.max(1, height - gap(height)));
    if (height < 13 || width < 8 + 6 * String(this.#tiling.shardCount - 1).length) return;
    context.fillStyle = "#10151c";
    context.textAlign = "center";
    context.fillText(shard, x + width / 2 - 1, y + height / 2);
  }

  #outline(context, x, y, width, height, lineWidth) {
    Object.assign(context, { strokeStyle: themeValue("ink"), lineWidth });
    const inset = lineWidth / 2;
    const inner = (size) => Math.max(1, size - lineWidth - 1);
    context.strokeRect(x + inset, y + inset, inner(width), inner(height));
  }

  // The two dimensions that are split most. Along any others, it is the chosen device's slice.
  #drawTensor(width) {
    const tiling = this.#tiling;
    const shown = [...tiling.dimensions]
      .sort((a, b) => b.ways - a.ways || b.length - a.length)
      .slice(0, 2)
      .sort((a, b) => a.index - b.index);
    byId("tensor-figure").hidden = shown.length === 0;
    if (shown.length === 0) return;
    // The picture is wider than it is tall, so many cuts show better side by side.
    if (shown[0].ways > Math.max(MOST_ROWS, shown.at(-1).ways)) shown.reverse();
    const [across, down] = [shown.at(-1), shown.at(-2)];
    const rows = down?.ways ?? 1;
    const height = rows > 1 ? TENSOR_HEIGHT : TENSOR_HEIGHT / 2;
    const context = clearedContext(byId("tensor-picture"), width, height);
    const box = (row, column) => {
      const x = (at) => Math.round((at * width) / across.ways);
      const y = (at) => Math.round((at * height) / rows);
      return [x(column), y(row), x(column + 1) - x(column), y(row + 1) - y(row)];
    };
    const chosen = tiling.positionOf(this.#device);
    const position = [...chosen];
    for (let row = 0; row < rows; row++)
      for (let column = 0; column < across.ways; column++) {
        if (down) position[down.index] = row;
        position[across.index] = column;
        this.#drawShard(context, tiling.shardAt(position), ...box(row, column));
      }
    // Any padding at all gets a few pixels.
    const paddingOf = ({ length, ways, shardLength }, size) =>
      length < ways * shardLength ? Math.max(3, size * (1 - length / (ways * shardLength))) : 0;
    const [right, below] = [paddingOf(across, width), down ? paddingOf(down, height) : 0];
    drawHatching(context, width - right, 0, right, height);
    drawHatching(context, 0, height - below, width, below);
    this.#outline(context, ...box(down ? chosen[down.index] : 0, chosen[across.index]), 2);
    this.#captionTensor(across, down);
  }

  #captionTensor(across, down) {
    const lines = this.#tiling.dimensions.map((dimension) => {
      const { index, length, axes, ways, shardLength } = dimension;
      const direction = dimension === across ? " across" : dimension === down ? " down" : "";
      if (!direction && ways === 1) return null;
      const names = axes.map((axis) => axis.name).join(" × ");
      const cut = `as ${formatCount(ways)} × ${formatCount(shardLength)} over ${names}`;
      const padding = ways * shardLength - length;
      return element(
        "div",
        `Dimension ${index}${direction}: ${formatCount(length)} ${ways > 1 ? cut : "uncut"}`,
        padding > 0 && `, padded by ${formatCount(padding)}`,
      );
    });
    fill(byId("tensor-caption"), lines);
  }

  #drawDevices(width) {
    const [tiling, { deviceCount, report }] = [this.#tiling, this.plan];
    this.#grid = deviceGrid(report.mesh, deviceCount, width);
    const { columns, rows, cell, caption } = this.#grid;
    const context = clearedContext(byId("mesh-picture"), columns * cell, rows * cell);
    const corner = (device) => [(device % columns) * cell, Math.floor(device / columns) * cell];
    const chosenShard = tiling.shardOf(this.#device);
    const marksCopies = tiling.copies > 1 && tiling.shardCount > 1;
    for (let device = 0; device < deviceCount; device++) {
      const [shard, [x, y]] = [tiling.shardOf(device), corner(device)];
      this.#drawShard(context, shard, x, y, cell, cell);
      if (tiling.filledShareOf(device) === 0) drawHatching(context, x, y, cell - 1, cell - 1);
      if (marksCopies && shard === chosenShard) this.#outline(context, x, y, cell, cell, 1);
    }
    this.#outline(context, ...corner(this.#device), cell, cell, 2);
    fill(byId("mesh-caption"), caption, marksCopies && ". Copies are outlined.");
  }
}
