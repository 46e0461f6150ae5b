// The kinds of memory, in the order in which they are stacked. A report may have others.
// The names are those of the text report, in ../rows.c.

const KINDS = new Map([
  ["weights", ["Weights", "The model's parameters"]],
  ["state", ["Optimizer and other state", "What else is carried from one run to the next"]],
  ["inputs", ["Inputs", "Other arguments, such as the batch"]],
  ["results", ["Results", "Results that do not reuse a donated argument"]],
  ["gradients", ["Gradients", "Gradients of the weights"]],
  ["activations", ["Saved activations", "Kept from the forward pass for the backward pass"]],
  ["gathered_weights", ["Gathered or cast weights", "Copies of weights, made for their use"]],
  ["temporaries", ["Temporaries", "Other intermediate values, and workspaces"]],
  ["collectives", ["Collective buffers", "What collectives send and receive"]],
  ["constants", ["Constants", "Values that are part of the program"]],
  ["padding", ["Padding", "What uneven shards hold beyond the end of their tensor"]],
  ["packing", ["Packing loss", "Gaps in the arena at its fullest"]],
]);

const kindLabel = (kind) => KINDS.get(kind)?.[0] ?? kind;

const kindMeaning = (kind) => KINDS.get(kind)?.[1] ?? "";

const kindColorName = (kind) => `kind-${KINDS.has(kind) ? kind : "unknown"}`;

const kindCssColor = (kind) => `var(--${kindColorName(kind)})`;

function swatch(kind) {
  const made = element("span.swatch");
  made.style.background = kindCssColor(kind);
  return made;
}

const labelledSwatch = (kind) => [swatch(kind), kindLabel(kind)];

const bufferKind = (buffer) => [labelledSwatch(buffer.kind), isOnHost(buffer) && ", on the host"];
