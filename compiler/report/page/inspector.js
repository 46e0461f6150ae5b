// Everything about the chosen buffer, and why it is alive at the chosen step.

const LIFETIME_OF_ROLE = new Map([
  ["argument", "An argument: the caller holds it for the whole run."],
  ["output", "A result: its memory is set aside for the whole run."],
  ["constant", "A constant: it is loaded with the program."],
]);

function lifeEvent(plan, choices, what, step) {
  const entry = plan.report.schedule[step];
  const link = button("button.link", () => choices.goTo(step), `step ${formatCount(step)}`);
  const pass = entry?.is_backward && " (backward)";
  return element(
    "li",
    element("div", `${what} at `, link, pass),
    element("div.detail.code", plan.describeStep(step)),
  );
}

function lifeOf(plan, choices) {
  const { buffer, step } = choices;
  const event = (what, at) => lifeEvent(plan, choices, what, at);
  const isTemporary = roleOf(buffer) === "temp";
  const next = nextUse(buffer, Math.max(step, isTemporary ? buffer.first_step + 1 : 0));
  const last = buffer.uses.at(-1);
  const isUsedLater = last !== undefined && !(isTemporary && last === buffer.first_step);
  const heading = isAlive(buffer, step) ? "Why it is alive" : "Not alive at this step";
  return [
    element("h3", heading),
    element(
      "ol.life",
      isTemporary
        ? event("Made", buffer.first_step)
        : element("li", LIFETIME_OF_ROLE.get(roleOf(buffer))),
      next !== undefined && event("Next needed", next),
      isUsedLater && last !== next && event("Last needed", last),
      isTemporary && buffer.last_step > (last ?? -1) && event("Freed", buffer.last_step),
    ),
  ];
}

// In the order of the whole tensor's dimensions, which those in memory may permute or merge.
function shardShape(buffer, deviceCount) {
  if (!buffer.global_shape) return buffer.shape;
  const lengths = new Tiling(buffer, deviceCount).dimensions.map((d) => d.shardLength);
  return buffer.global_shape.replace(/\[.*/, `[${lengths}]`);
}

function factsOf(buffer, deviceCount) {
  const shard = shardShape(buffer, deviceCount);
  const madeFor = buffer.kind === "gathered_weights" && shortOpName(buffer.op_name);
  const fact = (term, value) => Boolean(value) && definition(term, value);
  const { bytes, padding_bytes, pieces, offset } = buffer;
  const padding = `${formatBytes(padding_bytes)}, ${formatShare(padding_bytes, bytes)} of it`;
  return element(
    "dl.facts",
    fact("Whole", buffer.global_shape),
    fact("Sharding", buffer.sharding),
    fact("Shard", shard),
    fact("Stored as", buffer.shape !== shard && buffer.shape),
    fact("Chunks", pieces > 0 && `1 of ${pieces} at a time`),
    fact("Padding", padding_bytes > 0 && padding),
    fact("Source", sourceOf(buffer)),
    fact("Made for", madeFor && wrapped(madeFor)),
    fact("In the HLO", buffer.name !== bufferTitle(buffer) && buffer.name),
    fact("Offset", roleOf(buffer) === "temp" && formatBytes(offset)),
  );
}

function showInspector(plan, choices) {
  const life = element("div");
  const showLife = () => {
    // A link that moves the step is replaced by doing so, and must not take the focus with it.
    const hadFocus = life.contains(document.activeElement);
    fill(life, choices.buffer && lifeOf(plan, choices));
    if (hadFocus) life.querySelector("button")?.focus();
  };
  const show = () => {
    const { buffer } = choices;
    byId("inspector").hidden = !buffer;
    if (!buffer) return;
    const kind = element("span", bufferKind(buffer));
    fill(
      byId("buffer-facts"),
      element("div.pair", kind, element("strong", formatBytes(buffer.bytes))),
      element("p.title.code", wrapped(bufferTitle(buffer))),
      factsOf(buffer, plan.deviceCount),
      life,
    );
    showLife();
  };
  choices.watch(["buffer"], show);
  choices.watch(["step"], showLife);
  show();
}
