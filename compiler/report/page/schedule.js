// The card that holds the plots: its controls, and what it says about the chosen step.

function showStep(plan, choices) {
  const { step } = choices;
  const entry = plan.report.schedule[step];
  const inUse = plan.device.totals[step];
  const loss = plan.report.kinds.find(({ kind }) => kind === "packing")?.bytes;
  const peak = formatBytes(plan.report.peak_bytes);
  const isLossVisible = loss > 0 && peak !== formatBytes(inUse);
  const pinned = plan.host.totals[step];
  const copied = (entry?.to_host_bytes ?? 0) + (entry?.to_device_bytes ?? 0);
  const tags = [
    step === plan.report.peak_step && (isLossVisible ? `peak: ${peak} with packing loss` : "peak"),
    pinned > 0 && `${formatBytes(pinned)} on the host`,
    entry?.is_backward && "backward",
    copied > 0 && `copies ${formatBytes(copied)}`,
    entry?.trips > 1 && `runs ${formatCount(entry.trips)} times`,
    entry?.nanoseconds > 0 && `about ${formatTime(entry.nanoseconds)}`,
  ];
  byId("step").value = step;
  fill(
    byId("step-text"),
    element("strong", `${formatBytes(inUse)} in use at step ${formatCount(step)}`),
    tags.filter(Boolean).map((tag) => element("span.tag", tag)),
    element("span.code", plan.describeStep(step)),
    element("span.code.muted.rest", clipped(shortOpName(entry?.op_name ?? ""))),
  );
}

// The plots' legend, which also gives each kind's bytes at the step and filters by kind.
function showLegend(plan, choices) {
  const updates = [];
  const { device, host } = plan;
  const kinds = new Set([...device.bytesByKind.keys(), ...host.bytesByKind.keys()]);
  const buttons = [...kinds].map((kind) => {
    const amount = element("span.amount");
    const toggle = () => choices.set({ kind: choices.kind === kind ? null : kind });
    const made = button("button", toggle, labelledSwatch(kind), amount);
    made.title = "List only this kind";
    updates.push(() => {
      const bytesIn = (memory) => memory.bytesByKind.get(kind)?.[choices.step];
      const [own, pinned] = [device, host].map(bytesIn);
      const onHost = pinned !== undefined && element("div", `host ${formatBytes(pinned)}`);
      fill(amount, formatBytes(own ?? 0), onHost);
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

function showHost(plan, choices) {
  byId("host-part").hidden = false;
  byId("host-arena-part").hidden = plan.host.temporaries.length === 0;
  new TransferPlot(byId("transfers"), plan, choices);
  new Timeline(byId("host-timeline"), plan, choices, plan.host);
  new ArenaMap(byId("host-arena"), plan, choices, plan.host);
}

function showSchedule(plan, choices) {
  byId("schedule").hidden = plan.report.steps === 0;
  byId("arena-part").hidden = plan.device.temporaries.length === 0;
  new Timeline(byId("timeline"), plan, choices, plan.device);
  new ArenaMap(byId("arena"), plan, choices, plan.device);
  if (plan.host.buffers.length) showHost(plan, choices);
  connectScheduleControls(plan, choices);
  showLegend(plan, choices);
  choices.watch(["step"], () => showStep(plan, choices));
  showStep(plan, choices);
}
