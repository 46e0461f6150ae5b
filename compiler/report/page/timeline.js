// Memory in use over the schedule, stacked by kind, under the peak and the limit.

// A limit far above the peak would flatten everything else, so it is drawn off the scale.
function isLimitInScale({ limit_bytes, peak_bytes }) {
  return limit_bytes !== undefined && limit_bytes <= 3 * peak_bytes;
}

class Timeline extends Plot {
  byteRange() {
    const { report } = this.plan;
    const highest = Math.max(1, report.peak_bytes, isLimitInScale(report) ? report.limit_bytes : 0);
    return [0, 1.12 * highest];
  }

  // The fullest of the steps in the column of pixels at `x`, so that no peak is drawn over.
  #stepShownAt(x) {
    const { first, count } = this.choices.view;
    const { left, width } = this.area;
    const column = clamp(Math.floor(x - left), 0, width - 1);
    if (count <= width) return this.stepAt(left + column + 0.5);
    const start = (at) => first + Math.floor((at * count) / width);
    return this.plan.fullestStep(start(column), start(column + 1) - 1);
  }

  drawData(context) {
    const { left, width, bottom } = this.area;
    const steps = Array.from({ length: width }, (_, column) => this.#stepShownAt(left + column));
    // From the top down, each kind over the one before, so that no seam shows between them.
    const heights = steps.map((step) => this.plan.totals[step]);
    for (const [kind, bytes] of [...this.plan.bytesByKind].reverse()) {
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
    const { report } = this.plan;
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
    const limit = report.limit_bytes !== undefined && `limit ${formatBytes(report.limit_bytes)}`;
    const [peakY, limitY] = [this.yOf(report.peak_bytes), this.yOf(report.limit_bytes)];
    line(peakY, 1, [3, 3], "muted");
    if (isLimitInScale(report)) {
      line(limitY + 1, 4, [], "card"); // Sets it off from whatever kind it crosses.
      line(limitY, 2, [], "bad");
      label(limit, right, limitY, "bad");
    } else if (limit) {
      label(`↑ ${limit}`, right, top + 15, "muted");
    }
    const isLimitInTheWay = limitY < peakY && limitY > peakY - 20;
    const labelY = isLimitInTheWay ? peakY + 20 : peakY;
    label(`peak ${formatBytes(report.peak_bytes)}`, left, labelY, "ink");
  }

  // The cursor would otherwise hide a spike that is one pixel wide.
  drawChosen(context) {
    const { step } = this.choices;
    const x = Math.floor(this.xOf(step + 0.5)) + 0.5;
    context.beginPath();
    context.arc(x, this.yOf(this.plan.totals[step]), 3, 0, 2 * Math.PI);
    context.fillStyle = themeValue("ink");
    context.fill();
  }

  tooltipAt({ x }) {
    const step = this.#stepShownAt(x);
    const line = (name, bytes) => element("div.pair", element("span", name), formatBytes(bytes));
    const kinds = this.plan.kindsAt(step).filter(({ bytes }) => bytes);
    return [
      element("strong", line(`Step ${formatCount(step)}`, this.plan.totals[step])),
      element("div.detail", this.plan.describeStep(step)),
      kinds.reverse().map(({ kind, bytes }) => line(labelledSwatch(kind), bytes)),
    ];
  }

  chooseAt({ x }) {
    this.choices.goTo(this.#stepShownAt(x));
  }
}
