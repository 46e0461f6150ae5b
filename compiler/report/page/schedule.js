// The card that holds the two plots: its controls, and what it says about the chosen step.

function showStep(plan, choices) {
  const { step } = choices;
  const entry = plan.report.schedule[step];
  const loss = plan.report.kinds.find(({ kind }) => kind === "packing")?.bytes;
  const peak = formatBytes(plan.report.peak_bytes);
  const isLossVisible = loss > 0 && peak !== formatBytes(plan.totals[step]);
  const tags = [
    step === plan.report.peak_step && (isLossVisible ? `peak: ${peak} with packing loss` : "peak"),
    entry?.is_backward && "backward",
    entry?.trips > 1 && `runs ${formatCount(entry.trips)} times`,
    entry?.nanoseconds > 0 && `about ${formatTime(entry.nanoseconds)}`,
  ];
  byId("step").value = step;
  fill(
    byId("step-text"),
    element("strong", `${formatBytes(plan.totals[step])} in use at step ${formatCount(step)}`),
    tags.filter(Boolean).map((tag) => element("span.tag", tag)),
    element("span.code", plan.describeStep(step)),
    element("span.code.muted.rest", clipped(shortOpName(entry?.op_name ?? ""))),
  );
}

// The plots' legend, which also gives each kind's bytes at the step and filters by kind.
function showLegend(plan, choices) {
  const updates = [];
  const buttons = [...plan.bytesByKind].map(([kind, bytes]) => {
    const amount = element("span.amount");
    const toggle = () => choices.set({ kind: choices.kind === kind ? null : kind });
    const made = button("button", toggle, labelledSwatch(kind), amount);
    made.title = "List only this kind";
    updates.push(() => {
      amount.textContent = formatBytes(bytes[choices.step]);
      made.ariaPressed = choices.kind === kind;
    });
    return made;
  });
  const hasBackward = plan.report.schedule.some((entry) => entry.is_backward);
  const backward = element("span.muted", element("span.swatch.backward"), "Backward pass");
  fill(byId("step-kinds"), buttons, hasBackward && backward);
  const update = () => updates.forEach((run) => run());
  choices.watch(["step", "kind"], update);
  update();
}

function connectScheduleControls(plan, choices) {
  const goToPeak = () => choices.goTo(plan.report.peak_step);
  const [zoomIn, zoomOut] = [() => choices.zoomBy(2), () => choices.zoomBy(0.5)];
  const resetZoom = () => choices.resetZoom();
  byId("go-to-peak").addEventListener("click", goToPeak);
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("zoom-reset").addEventListener("click", resetZoom);
  onKeys(byId("explorer"), {
    p: goToPeak, P: goToPeak, "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: resetZoom,
  });
  const input = byId("step");
  input.max = plan.stepCount - 1;
  input.addEventListener("change", () => {
    if (input.value) choices.goTo(Math.round(input.valueAsNumber));
    input.value = choices.step;
  });
}

function showSchedule(plan, choices) {
  byId("schedule").hidden = plan.report.steps === 0;
  byId("arena-part").hidden = plan.temporaries.length === 0;
  new Timeline(byId("timeline"), plan, choices);
  new ArenaMap(byId("arena"), plan, choices);
  connectScheduleControls(plan, choices);
  showLegend(plan, choices);
  choices.watch(["step"], () => showStep(plan, choices));
  showStep(plan, choices);
}
