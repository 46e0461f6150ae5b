// Copies between a device and its host while they are under way: to the host above the line, and
// back below it.

const DIRECTIONS = [
  { field: "to_host_bytes", op: "copy-to-host", label: "To the host", sign: 1 },
  { field: "to_device_bytes", op: "copy-to-device", label: "From the host", sign: -1 },
];

// At each step. A wait has the name and the line of its copy, and those that share both
// are taken to end in the order begun.
function bytesUnderWay({ report, stepCount }, { field, op }) {
  const changes = new Float64Array(stepCount + 1);
  const started = new Map();
  report.schedule.forEach((entry, step) => {
    if (!entry[field] && entry.op !== `${op} wait`) return;
    const key = `${entry.op_name}\n${sourceOf(entry)}`;
    if (!started.has(key)) started.set(key, []);
    if (entry[field]) {
      started.get(key).push(entry[field]);
      changes[step] += entry[field];
    } else {
      changes[step + 1] -= started.get(key).shift() ?? 0;
    }
  });
  return accumulate(changes);
}

class TransferPlot extends Plot {
  constructor(container, plan, choices) {
    super(container, plan, choices);
    this.lanes = DIRECTIONS.map((way) => ({ ...way, bytes: bytesUnderWay(plan, way) }));
    this.totals = this.lanes[0].bytes.map((bytes, step) => bytes + this.lanes[1].bytes[step]);
    const highest = ({ bytes }) => bytes.reduce((most, amount) => Math.max(most, amount), 1);
    this.most = Math.max(...this.lanes.map(highest));
  }

  byteRange() {
    return [-1.1 * this.most, 1.1 * this.most];
  }

  // One round figure on each side.
  byteTicks() {
    const tick = 2 ** Math.floor(Math.log2(this.most));
    return [-tick, 0, tick];
  }

  drawData(context) {
    const { left, width } = this.area;
    const middle = Math.round(this.yOf(0));
    const colors = ["to-host", "to-device"].map(themeValue);
    for (let x = left; x < left + width; x++) {
      const [first, last] = this.stepsInColumn(x);
      this.lanes.forEach(({ bytes, sign }, lane) => {
        const most = bytes[fullestStep(bytes, first, last)];
        const height = Math.ceil(this.yOf(0) - this.yOf(most));
        context.fillStyle = colors[lane];
        context.fillRect(x, middle, 1, -sign * height);
      });
    }
  }

  drawChosen() {}

  tooltipAt({ x }) {
    const step = this.stepShownAt(x);
    return [
      element("strong", `Under way at step ${formatCount(step)}`),
      element("div.detail", this.plan.describeStep(step)),
      this.lanes.map(({ label, bytes }) => bytesLine(label, bytes[step])),
    ];
  }
}
