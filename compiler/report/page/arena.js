// An arena as a map: each temporary is a box, as wide as its life and as tall as its bytes.

class ArenaMap extends Plot {
  #boxes = []; // Those in view, as last drawn.

  constructor(container, plan, choices, memory) {
    super(container, plan, choices);
    Object.assign(this, { memory, totals: memory.totals, zoomsBytes: memory === plan.device });
    choices.watch(["matches", "kind"], () => this.draw());
    onKeys(container, {
      ArrowUp: () => this.#chooseNeighbour(1),
      ArrowDown: () => this.#chooseNeighbour(-1),
    });
  }

  byteRange() {
    const { low, high } = this.choices.view;
    return this.zoomsBytes ? [low, high] : [0, Math.max(1, this.plan.report.host_arena_bytes)];
  }

  // At least a pixel each way, so that every buffer can be seen and pointed at.
  #boxOf(buffer) {
    const x = Math.floor(this.xOf(buffer.first_step));
    const bottom = Math.round(this.yOf(buffer.offset));
    const width = Math.max(1, Math.floor(this.xOf(buffer.last_step + 1)) - x);
    const height = Math.max(1, bottom - Math.round(this.yOf(buffer.offset + buffer.bytes)));
    return { buffer, x, y: bottom - height, width, height };
  }

  drawData(context) {
    const { first, count } = this.choices.view;
    const [low, high] = this.byteRange();
    const isInView = ({ first_step, last_step, offset, bytes }) =>
      first_step < first + count && last_step >= first && offset < high && offset + bytes > low;
    this.#boxes = this.memory.temporaries.filter(isInView).map((buffer) => this.#boxOf(buffer));
    const kinds = [...this.memory.bytesByKind.keys()];
    const colors = new Map(kinds.map((kind) => [kind, themeValue(kindColorName(kind))]));
    const faded = themeValue("rule");
    const paint = ({ x, y, width, height }, color) => {
      context.fillStyle = color;
      context.fillRect(x, y, width - (width > 3), height - (height > 3));
    };
    this.clipToArea(context);
    const wanted = [];
    for (const box of this.#boxes) {
      if (this.choices.isWanted(box.buffer)) wanted.push(box);
      else paint(box, faded);
    }
    for (const box of wanted) paint(box, colors.get(box.buffer.kind) ?? faded);
  }

  drawChosen(context) {
    if (!this.memory.temporaries.includes(this.choices.buffer)) return;
    const { x, y, width, height } = this.#boxOf(this.choices.buffer);
    for (const [color, lineWidth] of [["card", 4], ["ink", 2]]) {
      Object.assign(context, { strokeStyle: themeValue(color), lineWidth });
      context.strokeRect(x - 1, y - 1, width + 1, height + 1);
    }
  }

  // The one under the pointer, or failing that within a few pixels of it.
  #bufferAt({ x, y }) {
    let [nearest, least] = [null, 3];
    for (const box of this.#boxes) {
      const distance = Math.max(
        0, box.x - x, x - (box.x + box.width), box.y - y, y - (box.y + box.height));
      if (distance <= least) [nearest, least] = [box.buffer, distance];
    }
    return nearest;
  }

  tooltipAt(point) {
    const buffer = this.#bufferAt(point);
    if (!buffer) return null;
    const kind = element("span", bufferKind(buffer));
    return [
      element("strong", element("div.pair", kind, formatBytes(buffer.bytes))),
      element("div.code", clipped(bufferTitle(buffer))),
      element("div.detail.code", `${buffer.shape} ${sourceOf(buffer)}`),
    ];
  }

  chooseAt(point) {
    const [buffer, step] = [this.#bufferAt(point), this.stepAt(point.x)];
    this.choices.goTo(buffer ? clamp(step, buffer.first_step, buffer.last_step) : step);
    if (buffer) this.choices.set({ buffer });
  }

  // The next buffer up or down among those alive at the chosen step.
  #chooseNeighbour(direction) {
    const { step, buffer } = this.choices;
    const alive = this.memory.temporaries
      .filter((other) => isAlive(other, step) && this.choices.isWanted(other))
      .sort((a, b) => direction * (a.offset - b.offset));
    const next = alive[alive.indexOf(buffer) + 1];
    if (next) this.choices.set({ buffer: next });
  }
}
