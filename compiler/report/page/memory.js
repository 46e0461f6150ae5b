// One of a device's two memories over the schedule: its own, or what is pinned for it on the host.

const isOnHost = (buffer) => buffer.space === "host";

// "argument", "output", "constant" or "temp", in either memory.
const roleOf = (buffer) => (isOnHost(buffer) ? buffer.host_role : buffer.space);

class Memory {
  // `figures` has its peak, the step of that if the report names one, and its limit if it has one.
  constructor(buffers, stepCount, figures) {
    Object.assign(this, { buffers, stepCount }, figures);
    this.temporaries = buffers.filter((buffer) => roleOf(buffer) === "temp");
    this.bytesByKind = this.#sumByKind();
    this.totals = new Float64Array(stepCount);
    for (const bytes of this.bytesByKind.values())
      bytes.forEach((amount, step) => (this.totals[step] += amount));
  }

  get fits() {
    return this.limit === undefined || this.peak <= this.limit;
  }

  // A limit far above the peak would flatten everything else, so it is drawn off the scale.
  get isLimitInScale() {
    return this.limit !== undefined && this.limit <= 3 * this.peak;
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
    for (const buffer of this.buffers) {
      add(buffer.kind, buffer.bytes - buffer.padding_bytes, buffer);
      add("padding", buffer.padding_bytes, buffer);
    }
    const sums = new Map([...changes].filter(([, bytes]) => bytes));
    for (const bytes of sums.values()) accumulate(bytes);
    return sums;
  }

  kindsAt(step) {
    return [...this.bytesByKind].map(([kind, bytes]) => ({ kind, bytes: bytes[step] }));
  }
}

// Turns the change at each step into the level there.
function accumulate(changes) {
  for (let step = 1; step < changes.length; step++) changes[step] += changes[step - 1];
  return changes;
}
