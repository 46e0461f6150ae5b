// What the page works out from the report's buffers: who is alive when, and how much that is.

class Plan {
  constructor(report) {
    this.report = report;
    // A program that does nothing still holds its arguments, so there is always a step 0.
    this.stepCount = Math.max(1, report.steps);
    this.deviceCount = report.mesh.reduce((count, axis) => count * axis.size, 1);
    this.temporaries = report.buffers.filter((buffer) => buffer.space === "temp");
    this.bytesByKind = this.#sumByKind();
    this.totals = new Float64Array(this.stepCount);
    for (const bytes of this.bytesByKind.values())
      bytes.forEach((amount, step) => (this.totals[step] += amount));
  }

  // For each kind that occurs, its bytes at every step.
  #sumByKind() {
    const changes = new Map([...KINDS.keys()].map((kind) => [kind, null]));
    const add = (kind, bytes, { first_step, last_step }) => {
      if (!bytes) return;
      if (!changes.get(kind)) changes.set(kind, new Float64Array(this.stepCount));
      changes.get(kind)[first_step] += bytes;
      if (last_step + 1 < this.stepCount) changes.get(kind)[last_step + 1] -= bytes;
    };
    for (const buffer of this.report.buffers) {
      add(buffer.kind, buffer.bytes - buffer.padding_bytes, buffer);
      add("padding", buffer.padding_bytes, buffer);
    }
    const sums = new Map([...changes].filter(([, bytes]) => bytes));
    for (const bytes of sums.values())
      for (let step = 1; step < this.stepCount; step++) bytes[step] += bytes[step - 1];
    return sums;
  }

  kindsAt(step) {
    return [...this.bytesByKind].map(([kind, bytes]) => ({ kind, bytes: bytes[step] }));
  }

  // The step that stands for those from `first` to `last` when they share a pixel.
  fullestStep(first, last) {
    const peak = this.report.peak_step;
    if (first <= peak && peak <= last) return peak;
    let fullest = first;
    for (let step = first + 1; step <= last; step++)
      if (this.totals[step] > this.totals[fullest]) fullest = step;
    return fullest;
  }

  // "dot at model.py:12", or "" for a step that the schedule lacks.
  describeStep(step) {
    const entry = this.report.schedule[step];
    return entry ? [entry.op, sourceOf(entry)].filter(Boolean).join(" at ") : "";
  }
}

const isAlive = (buffer, step) => buffer.first_step <= step && step <= buffer.last_step;

// Undefined if nothing touches the buffer from `step` on.
const nextUse = (buffer, step) => buffer.uses.find((use) => use >= step);

// The name that means most to the model's author.
function bufferTitle(buffer) {
  if (buffer.space === "argument" || buffer.kind === "gathered_weights") return buffer.name;
  return shortOpName(buffer.op_name) || buffer.name;
}
