// What the reader has chosen. The parts of the page share this, and know nothing of each other.

class Choices {
  #watchers = [];

  constructor(plan) {
    this.plan = plan;
    this.step = plan.report.peak_step;
    this.buffer = null;
    this.view = this.#wholeView();
    this.matches = null; // A test for the buffers that the search finds, or null for all.
    this.kind = null; // The only kind to list, or null for all.
    this.theme = null;
  }

  #wholeView() {
    const { stepCount, report } = this.plan;
    return { first: 0, count: stepCount, low: 0, high: Math.max(1, report.arena_bytes) };
  }

  watch(fields, onChange) {
    this.#watchers.push({ fields, onChange });
  }

  set(values) {
    const changed = Object.keys(values).filter((field) => this[field] !== values[field]);
    Object.assign(this, values);
    for (const { fields, onChange } of this.#watchers)
      if (fields.some((field) => changed.includes(field))) onChange();
  }

  isWanted(buffer) {
    const hasKind = this.kind === "padding" ? buffer.padding_bytes > 0 : buffer.kind === this.kind;
    return (this.kind === null || hasKind) && (!this.matches || this.matches(buffer));
  }

  // Pans if the step is out of view.
  goTo(wanted) {
    const step = clamp(wanted, 0, this.plan.stepCount - 1);
    const first = clamp(this.view.first, step - this.view.count + 1, step);
    this.set({ step, view: first === this.view.first ? this.view : { ...this.view, first } });
  }

  // Shows `count` steps from `first`, and the arena's offsets from `low` to `high`.
  zoomTo(part) {
    const view = { ...this.view, ...part };
    const { stepCount } = this.plan;
    view.count = clamp(Math.round(view.count), Math.min(4, stepCount), stepCount);
    view.first = clamp(Math.round(view.first), 0, stepCount - view.count);
    this.set({ view });
  }

  // Around the chosen step. Zooming out also widens the offsets, so that it ends at the whole.
  zoomBy(factor) {
    const { count, low, high } = this.view;
    const margin = Math.max(0, ((high - low) * (1 / factor - 1)) / 2);
    this.zoomTo({
      first: this.step + 0.5 - count / factor / 2,
      count: count / factor,
      low: Math.max(0, low - margin),
      high: Math.min(this.#wholeView().high, high + margin),
    });
  }

  resetZoom() {
    this.set({ view: this.#wholeView() });
  }
}
