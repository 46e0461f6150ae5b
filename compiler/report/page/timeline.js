// Memory in use over the schedule, stacked by kind, under the peak and the limit.

class Timeline extends Plot {
  constructor(container, plan, choices, memory) {
    super(container, plan, choices);
    Object.assign(this, { memory, totals: memory.totals });
  }

  byteRange() {
    const { peak, limit, isLimitInScale } = this.memory;
    const highest = Math.max(1, peak, isLimitInScale ? limit : 0);
    // The levels' labels go above them.
    return [0, highest * (1 + 26 / this.area.height)];
  }

  stepShownAt(x) {
    const [first, last] = this.stepsInColumn(x);
    const { peakStep } = this.memory;
    return first <= peakStep && peakStep <= last ? peakStep : super.stepShownAt(x);
  }

  drawData(context) {
    const { left, width, bottom } = this.area;
    const steps = Array.from({ length: width }, (_, column) => this.stepShownAt(left + column));
    // From the top down, each kind over the one before, so that no seam shows between them.
    const heights = steps.map((step) => this.totals[step]);
    for (const [kind, bytes] of [...this.memory.bytesByKind].reverse()) {
      context.beginPath();
      context.moveTo(left, bottom);
      steps.forEach((step, column) => {
        const y = Math.round(this.yOf(heights[column]));
        context.lineTo(left + column, y);
        context.lineTo(left + column + 1, y);
        heights[column] -= bytes[step];
      });
      context.lineTo(left + width, bottom);
      context.fillStyle = themeValue(kindColorName(kind));
      context.fill();
    }
    context.fillStyle = themeValue("muted");
    steps.forEach((step, column) => {
      if (this.plan.report.schedule[step]?.is_backward)
        context.fillRect(left + column, bottom + 3, 1, 4);
    });
    this.#drawLevels(context);
  }

  #drawLevels(context) {
    const { peak, limit, isLimitInScale } = this.memory;
    const { left, right, top } = this.area;
    const line = (y, lineWidth, dashes, color) => {
      Object.assign(context, { lineWidth, strokeStyle: themeValue(color) });
      context.setLineDash(dashes);
      context.stroke(new Path2D(`M${left} ${Math.round(y) - lineWidth / 2}H${right}`));
    };
    const label = (text, x, y, color) => {
      const width = context.measureText(text).width + 8;
      const start = clamp(x, left, right - width);
      context.fillStyle = themeValue("card");
      context.fillRect(start, y - 17, width, 14);
      context.fillStyle = themeValue(color);
      context.fillText(text, start + 4, y - 9);
    };
    context.textAlign = "left";
    context.font = `600 ${context.font}`;
    const limitText = limit !== undefined && `limit ${formatBytes(limit)}`;
    const [peakY, limitY] = [this.yOf(peak), this.yOf(limit)];
    line(peakY, 1, [3, 3], "muted");
    if (isLimitInScale) {
      line(limitY + 1, 4, [], "card"); // Sets it off from whatever kind it crosses.
      line(limitY, 2, [], "bad");
      label(limitText, right, limitY, "bad");
    } else if (limitText) {
      label(`↑ ${limitText}`, right, top + 15, "muted");
    }
    const isLimitInTheWay = limitY < peakY && limitY > peakY - 20;
    const labelY = isLimitInTheWay ? peakY + 20 : peakY;
    label(`peak ${formatBytes(peak)}`, left, labelY, "ink");
  }

  // The cursor would otherwise hide a spike that is one pixel wide.
  drawChosen(context) {
    const { step } = this.choices;
    const x = Math.floor(this.xOf(step + 0.5)) + 0.5;
    context.beginPath();
    context.arc(x, this.yOf(this.totals[step]), 3, 0, 2 * Math.PI);
    context.fillStyle = themeValue("ink");
    context.fill();
  }

  tooltipAt({ x }) {
    const step = this.stepShownAt(x);
    const kinds = this.memory.kindsAt(step).filter(({ bytes }) => bytes);
    return [
      element("strong", bytesLine(`Step ${formatCount(step)}`, this.totals[step])),
      element("div.detail", this.plan.describeStep(step)),
      kinds.reverse().map(({ kind, bytes }) => bytesLine(labelledSwatch(kind), bytes)),
    ];
  }
}
