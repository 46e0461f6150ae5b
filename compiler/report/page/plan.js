// What the page works out from the report's buffers: who is alive when, and how much that is.

class Plan {
  constructor(report) {
    this.report = report;
    // A program that does nothing still holds its arguments, so there is always a step 0.
    this.stepCount = Math.max(1, report.steps);
    this.deviceCount = report.mesh.reduce((count, axis) => count * axis.size, 1);
    this.device = new Memory(report.buffers.filter((buffer) => !isOnHost(buffer)), this.stepCount, {
      peak: report.peak_bytes,
      peakStep: report.peak_step,
      limit: report.limit_bytes,
    });
    this.host = new Memory(report.buffers.filter(isOnHost), this.stepCount, {
      peak: report.host_bytes ?? 0,
      limit: report.host_limit_bytes,
    });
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
  if (roleOf(buffer) === "argument" || buffer.kind === "gathered_weights") return buffer.name;
  return shortOpName(buffer.op_name) || buffer.name;
}
