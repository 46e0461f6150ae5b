// The shardings that --auto-shard chose, and the runners-up.

// As a shell would take them.
function flagsText(flags) {
  const quoted = (word) => {
    if (/^[\w+=,./:@%-]+$/.test(word)) return word;
    return /["$`\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
  };
  return commandText(flags.map(quoted).join(" "));
}

function runnerUpEntry(other) {
  const verdict = other.is_planned
    ? `Planned, at ${formatBytes(other.peak_bytes)} and ${formatTime(other.step_nanoseconds)}: `
    : "Not planned, since ";
  return element("li", element("p", `${verdict}${other.reason}.`), flagsText(other.flags));
}

function showAutoShard({ choice }) {
  const groups = choice ? [...choice.arguments, ...choice.results] : [];
  const section = byId("auto-shard");
  section.hidden = groups.length === 0;
  if (section.hidden) return;
  section.querySelector(".heading p").textContent =
    `Chosen from ${formatCount(choice.considered)} considered and ` +
    `${formatCount(choice.planned)} planned.`;
  showTable(section, groups, {
    label: "shardings",
    sortBy: "Size",
    columns: [
      bytesColumn("Size", (group) => group.bytes),
      { title: "Count", isNumber: true, value: (group) => group.count },
      { title: "Arguments", style: "code.wide", value: (group) => group.name },
      {
        title: "PartitionSpec",
        style: "code.widest",
        value: (group) => group.partition_spec + (group.is_uneven ? "  # uneven" : ""),
      },
    ],
  });
  section.append(byId("auto-shard-flags"), byId("runners-up")); // After the table.
  fill(byId("auto-shard-flags"), choice.flags.length ? [flagsText(choice.flags)] : []);
  showEntries("runners-up", choice.runners_up.map(runnerUpEntry));
}
