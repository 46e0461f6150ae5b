// What the schedule's plots share: steps across, bytes up, a cursor, zooming and the keys.
// The data is drawn on one canvas and the cursor on another, so moving it costs little.
//
// A subclass has `totals`, its bytes at each step; byteRange(), drawData(context),
// drawChosen(context) and tooltipAt(point).

const PLOT_MARGIN = { left: 66, right: 10, top: 8, bottom: 22 };
const SHORTEST_DRAG = 5;

// A round distance, 1, 2 or 5 times a power of ten, that gives at most `most` ticks.
function tickSpacing(span, most) {
  const least = Math.max(1, span / most);
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((multiple) => multiple * power >= least) * power;
}

function* multiplesBetween(spacing, low, high) {
  for (let tick = Math.ceil(low / spacing) * spacing; tick <= high; tick += spacing) yield tick;
}

// The first of the steps from `first` to `last` at which `bytes` is highest.
function fullestStep(bytes, first, last) {
  let fullest = first;
  for (let step = first + 1; step <= last; step++) if (bytes[step] > bytes[fullest]) fullest = step;
  return fullest;
}

const bytesLine = (name, bytes) => element("div.pair", element("span", name), formatBytes(bytes));

class Plot {
  #data = element("canvas");
  #overlay = element("canvas");
  #drag = null;

  constructor(container, plan, choices) {
    Object.assign(this, { container, plan, choices });
    container.append(this.#data, this.#overlay);
    container.ariaValueMax = plan.stepCount - 1;
    new ResizeObserver(() => this.draw()).observe(container);
    choices.watch(["view", "theme"], () => this.draw());
    choices.watch(["step", "buffer"], () => this.#drawOverlay());
    this.#listenToPointer();
    const stride = (event) => (event.shiftKey ? Math.ceil(choices.view.count / 50) : 1);
    onKeys(container, {
      ArrowLeft: (event) => choices.goTo(choices.step - stride(event)),
      ArrowRight: (event) => choices.goTo(choices.step + stride(event)),
      Home: () => choices.goTo(0),
      End: () => choices.goTo(Infinity),
    });
  }

  get area() {
    const { left, right, top, bottom } = PLOT_MARGIN;
    const [width, height] = [this.width - left - right, this.height - top - bottom];
    return { left, top, width, height, right: left + width, bottom: top + height };
  }

  // The left edge of a step.
  xOf(step) {
    const { first, count } = this.choices.view;
    return this.area.left + ((step - first) / count) * this.area.width;
  }

  yOf(bytes) {
    const [low, high] = this.byteRange();
    return this.area.bottom - ((bytes - low) / (high - low)) * this.area.height;
  }

  stepAt(x) {
    const { first, count } = this.choices.view;
    const along = Math.floor(((x - this.area.left) / this.area.width) * count);
    return first + clamp(along, 0, count - 1);
  }

  // The first and the last in the column of pixels at `x`.
  stepsInColumn(x) {
    const { first, count } = this.choices.view;
    const { left, width } = this.area;
    const column = clamp(Math.floor(x - left), 0, width - 1);
    if (count <= width) return Array(2).fill(this.stepAt(left + column + 0.5));
    const start = (at) => first + Math.floor((at * count) / width);
    return [start(column), start(column + 1) - 1];
  }

  // The fullest of those, so that no peak is drawn over.
  stepShownAt(x) {
    return fullestStep(this.totals, ...this.stepsInColumn(x));
  }

  chooseAt({ x }) {
    this.choices.goTo(this.stepShownAt(x));
  }

  bytesAt(y) {
    const [low, high] = this.byteRange();
    return low + clamp((this.area.bottom - y) / this.area.height, 0, 1) * (high - low);
  }

  draw() {
    [this.width, this.height] = [this.container.clientWidth, this.container.clientHeight];
    if (!(this.area.width > 0)) return;
    const context = clearedContext(this.#data, this.width, this.height);
    this.#drawAxes(context);
    this.drawData(context);
    this.#drawOverlay();
  }

  clipToArea(context) {
    const { left, top, width, height } = this.area;
    context.beginPath();
    context.rect(left, top, width, height);
    context.clip();
  }

  byteTicks() {
    const [low, high] = this.byteRange();
    const [span, unitName] = inUnits(high - low, 1024, BYTE_UNITS);
    const unit = 1024 ** Math.max(0, BYTE_UNITS.indexOf(unitName));
    const most = Math.max(4, this.area.height / 32);
    const spacing = span >= 4 ? tickSpacing(span, most) * unit : Math.ceil(unit / 2);
    return multiplesBetween(spacing, low, high);
  }

  #drawAxes(context) {
    const { left, width, bottom } = this.area;
    const [rule, muted] = [themeValue("rule"), themeValue("muted")];
    context.textAlign = "right";
    for (const bytes of this.byteTicks()) {
      const y = Math.round(this.yOf(bytes));
      context.fillStyle = rule;
      context.fillRect(left, y, width, 1);
      context.fillStyle = muted;
      context.fillText(bytes ? formatRoundBytes(Math.abs(bytes)) : "0", left - 6, y);
    }
    const { first, count } = this.choices.view;
    context.textAlign = "center";
    for (const step of multiplesBetween(tickSpacing(count, width / 70), first, first + count - 1))
      context.fillText(formatCount(step), this.xOf(step + 0.5), bottom + 16);
  }

  #drawOverlay() {
    const { step } = this.choices;
    this.container.ariaValueNow = step;
    this.container.ariaValueText = `Step ${step}, ${formatBytes(this.totals[step])}`;
    if (!(this.area.width > 0)) return;
    const context = clearedContext(this.#overlay, this.width, this.height);
    const { top, height } = this.area;
    this.clipToArea(context);
    this.drawChosen(context);
    const x = Math.floor(this.xOf(step + 0.5));
    context.fillStyle = themeValue("ink");
    context.fillRect(x, top, 1, height);
    context.fill(new Path2D(`M${x - 4.5} ${top}h10l-5 7z`));
    if (!this.#drag?.to) return;
    const box = this.#draggedBox();
    context.globalAlpha = 0.2;
    context.fillRect(box.left, box.top, box.right - box.left, box.bottom - box.top);
  }

  // A drag that is nearly level zooms only the steps.
  #draggedBox() {
    const { from, to } = this.#drag;
    const hasHeight = this.zoomsBytes && Math.abs(to.y - from.y) > 3 * SHORTEST_DRAG;
    const [top, bottom] = hasHeight
      ? [Math.min(from.y, to.y), Math.max(from.y, to.y)]
      : [this.area.top, this.area.bottom];
    return { left: Math.min(from.x, to.x), right: Math.max(from.x, to.x), top, bottom };
  }

  #zoomToBox({ left, right, top, bottom }) {
    const first = this.stepAt(left);
    const part = { first, count: this.stepAt(right) - first + 1 };
    const [low, high] = [Math.floor(this.bytesAt(bottom)), Math.ceil(this.bytesAt(top))];
    this.choices.zoomTo(this.zoomsBytes && high > low ? { ...part, low, high } : part);
  }

  #listenToPointer() {
    const listen = (type, handle) =>
      this.container.addEventListener(type, (e) => handle(e, pointerIn(this.container, e)));
    listen("pointerdown", (event, point) => {
      if (event.button !== 0) return;
      this.container.setPointerCapture(event.pointerId);
      this.#drag = { from: point };
    });
    listen("pointermove", (event, point) => {
      const tooltip = !this.#drag && point.x >= this.area.left && this.tooltipAt(point);
      if (tooltip) showTooltip(event, tooltip);
      else hideTooltip();
      if (!this.#drag) return;
      this.#drag.to = Math.abs(point.x - this.#drag.from.x) >= SHORTEST_DRAG ? point : null;
      this.#drawOverlay();
    });
    listen("pointerup", (event, point) => {
      if (!this.#drag) return;
      const box = this.#drag.to && this.#draggedBox();
      this.#drag = null;
      if (box) this.#zoomToBox(box);
      else this.chooseAt(point);
    });
    listen("pointercancel", () => {
      this.#drag = null;
      this.#drawOverlay();
    });
    listen("pointerleave", hideTooltip);
    listen("keydown", hideTooltip);
    listen("dblclick", () => this.choices.resetZoom());
  }
}
