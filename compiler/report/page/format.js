// Numbers and places, as people read them.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

// Divides by `base` until the value suits one of the units.
function inUnits(value, base, units) {
  let unit = 0;
  for (; Math.abs(value) >= base && unit < units.length - 1; unit++) value /= base;
  return [value, units[unit]];
}

// Agrees with the text report.
function formatBytes(bytes) {
  const [value, unit] = inUnits(bytes, 1024, BYTE_UNITS);
  return `${unit === "B" ? value : value.toFixed(2)} ${unit}`;
}

function formatRoundBytes(bytes) {
  const [value, unit] = inUnits(bytes, 1024, BYTE_UNITS);
  return `${Number(value.toPrecision(5))} ${unit}`;
}

function formatTime(nanoseconds) {
  const [value, unit] = inUnits(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
  return `${Number(value.toPrecision(3))} ${unit}`;
}

function formatFlops(flops) {
  const [value, prefix] = inUnits(flops, 1000, ["", "k", "M", "G", "T", "P", "E"]);
  return `${Number(value.toPrecision(3))} ${prefix}FLOP`;
}

const COUNT_FORMAT = new Intl.NumberFormat("en-US");

const formatCount = (count) => COUNT_FORMAT.format(count);

const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatShare(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 0.1 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

function formatChange(change, format) {
  return change ? (change > 0 ? "+" : "−") + format(Math.abs(change)) : "same";
}

// The place of anything that has a source_file and a source_line, or "".
function sourceOf({ source_file, source_line }) {
  return source_file && source_line ? `${source_file}:${source_line}` : (source_file ?? "");
}

// Every op of a program starts with the same "jit(f)/".
const shortOpName = (opName) => opName.replace(/^(jit\([^/]*\)\/)+/, "");

// One name for several that differ only in their numbers: layer3 and layer4 give layer*.
function commonName(names) {
  const parts = names[0].split(/(\d+)/);
  for (const name of names)
    name.split(/(\d+)/).forEach((part, i) => {
      if (i < parts.length && part !== parts[i]) parts[i] = "*";
    });
  return parts.join("");
}
