// Building elements. Strings become text nodes, so nothing in a report is ever parsed as markup.

const byId = (id) => document.getElementById(id);

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

const sumOf = (items, valueOf) => items.reduce((sum, item) => sum + valueOf(item), 0);

// Children may be nested lists. Those that are null, undefined or false are left out.
function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((c) => c != null && c !== false));
  return parent;
}

// `selector` is a tag and its classes, such as "span.muted".
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  return fill(made, children);
}

function button(selector, onClick, ...children) {
  const made = element(selector, children);
  made.type = "button";
  made.addEventListener("click", onClick);
  return made;
}

// Text that may be cut short, and shows in full under the pointer.
const titled = (text) => Object.assign(element("span", text), { title: text });

// A name that loses its start when space is short: the end of a path says the most.
function clipped(name) {
  const made = element("span.clipped", element("bdi", name));
  made.title = name;
  return made;
}

// A path that wraps after its slashes.
const wrapped = (name) => name.split(/(?<=\/)/).map((part) => [part, element("wbr")]);

const twoLines = (first, second) => [element("div", first), element("div.detail", second)];

const definition = (term, ...value) => element("div", element("dt", term), element("dd", value));

function block(selector, fraction, color) {
  const made = element(selector);
  made.style.width = `${100 * clamp(fraction || 0, 0, 1)}%`;
  if (color) made.style.background = color;
  return made;
}

const meter = (fraction, color) => element("div.meter", block("div", fraction, color));

// Gives the canvas a pixel for each of the screen's, and returns a context that counts in CSS ones.
function clearedContext(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${themeValue("sans")}`;
  context.textBaseline = "middle";
  return context;
}

function pointerIn(target, event) {
  const box = target.getBoundingClientRect();
  return { x: event.clientX - box.left, y: event.clientY - box.top };
}

// `actions` maps a key's name to a function of the event. The browser keeps its own shortcuts.
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    if (event.target.matches("input")) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

function showTooltip(event, content) {
  const tooltip = fill(byId("tooltip"), content);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const fitsRight = event.clientX + 16 + width < document.documentElement.clientWidth;
  const left = fitsRight ? event.clientX + 16 : event.clientX - 16 - width;
  tooltip.style.left = `${Math.max(4, left)}px`;
  tooltip.style.top = `${clamp(event.clientY + 16, 4, innerHeight - height - 4)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}
