// A table that sorts, searches and folds. Only the rows scrolled to are made.

const ROWS_AT_A_TIME = 60;
const TEXT_ORDER = new Intl.Collator("en", { numeric: true });

// A test for whether an item's text has every word of the query, or null if there are no words.
function searchFor(query, textOf) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return null;
  return (item) => {
    const text = textOf(item).toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

function searchBox(label, onQuery) {
  const input = element("input.search");
  Object.assign(input, { type: "search", placeholder: label, ariaLabel: label, spellcheck: false });
  input.addEventListener("input", () => onQuery(input.value));
  return input;
}

// A column has a `title` and a `value(row)` to sort by. It may have a `cell(row)` to show instead,
// a `style` (classes), and `isNumber`, which aligns it right and sorts it largest first.
// A row that has `members` can be opened; its `key` keeps it open when the rows are replaced.
class Table {
  #rows = [];
  #listed = []; // In order, each as {row, parent}. The first few have an element.
  #toggled = new Set();
  #body = element("tbody");
  #headers;
  #scroller;
  #empty;

  constructor(parent, options) {
    const { label, columns, sortBy, startsOpen = false, onChoose, isChosen } = options;
    this.#empty = element("p.empty", options.emptyText ?? "Nothing matches.");
    Object.assign(this, { columns, startsOpen, onChoose, isChosen });
    this.sortColumn = columns.find((column) => column.title === sortBy);
    this.descending = true;
    this.#headers = columns.map((column) =>
      this.#cell("th", column, button("button", () => this.#sortBy(column), column.title)),
    );
    const table = element("table", element("thead", element("tr", this.#headers)), this.#body);
    Object.assign(table, { role: "treegrid", ariaLabel: label });
    this.#scroller = element("div.scroller", table, this.#empty);
    parent.append(this.#scroller);
    this.#listen();
  }

  #listen() {
    const indexOf = (event) => event.target.closest("tr").sectionRowIndex;
    this.#scroller.addEventListener("scroll", () => {
      const { scrollTop, clientHeight, scrollHeight } = this.#scroller;
      if (scrollTop + 2 * clientHeight > scrollHeight) this.#makeRowsTo(this.#body.rows.length);
    });
    this.#body.addEventListener("click", (event) => {
      // Dragging over a name to copy it is not a click on its row.
      if (getSelection().isCollapsed) this.#activate(indexOf(event));
    });
    onKeys(this.#body, {
      ArrowDown: (event) => this.#moveTo(indexOf(event) + 1),
      ArrowUp: (event) => this.#moveTo(indexOf(event) - 1),
      PageDown: (event) => this.#moveTo(indexOf(event) + 10),
      PageUp: (event) => this.#moveTo(indexOf(event) - 10),
      Home: () => this.#moveTo(0),
      ArrowRight: (event) => this.#setOpen(indexOf(event), true),
      ArrowLeft: (event) => this.#setOpen(this.#foldOf(indexOf(event)), false),
      Enter: (event) => this.#activate(indexOf(event)),
      " ": (event) => this.#activate(indexOf(event)),
    });
  }

  // Opens or closes every row that has members.
  setAllOpen(open) {
    this.startsOpen = open;
    this.#toggled.clear();
  }

  setRows(rows) {
    this.#rows = rows;
    this.#scroller.scrollTop = 0;
    this.#list();
  }

  // Marks the rows for which `isChosen` holds, and scrolls to the innermost.
  showChosen() {
    const index = this.#listed.findLastIndex(({ row }) => this.isChosen(row));
    this.#makeRowsTo(index);
    for (const made of this.#body.rows)
      made.ariaSelected = this.isChosen(this.#listed[made.sectionRowIndex].row);
    if (index < 0 || this.#body.contains(document.activeElement)) return;
    // Not scrollIntoView, which would also move the page from under the pointer.
    const { offsetTop, offsetHeight } = this.#body.rows[index];
    const { scrollTop, clientHeight } = this.#scroller;
    const highest = offsetTop - this.#headers[0].offsetHeight;
    this.#scroller.scrollTop = clamp(scrollTop, offsetTop + offsetHeight - clientHeight, highest);
  }

  #isOpen(row) {
    return Boolean(row.members) && this.#toggled.has(row.key) !== this.startsOpen;
  }

  #sorted(rows) {
    if (!this.sortColumn) return rows;
    const { value, isNumber } = this.sortColumn;
    const compare = isNumber ? (a, b) => (a > b) - (a < b) : TEXT_ORDER.compare;
    const sign = this.descending ? -1 : 1;
    return rows
      .map((row) => [value(row), row])
      .sort(([a], [b]) => sign * compare(a, b))
      .map(([, row]) => row);
  }

  #sortBy(column) {
    this.descending = column === this.sortColumn ? !this.descending : Boolean(column.isNumber);
    this.sortColumn = column;
    this.setRows(this.#rows);
  }

  #list(lastNeeded = 0) {
    this.#listed = this.#sorted(this.#rows).flatMap((row) => {
      const members = this.#isOpen(row) ? this.#sorted(row.members) : [];
      return [{ row }, ...members.map((member) => ({ row: member, parent: row }))];
    });
    const order = this.descending ? "descending" : "ascending";
    this.columns.forEach((column, i) => {
      this.#headers[i].ariaSort = column === this.sortColumn ? order : null;
    });
    this.#empty.hidden = this.#listed.length > 0;
    this.#body.replaceChildren();
    this.#makeRowsTo(lastNeeded);
  }

  #makeRowsTo(index) {
    const start = this.#body.rows.length;
    if (index < start) return;
    for (const entry of this.#listed.slice(start, index + ROWS_AT_A_TIME))
      this.#body.append(this.#makeRow(entry));
    if (start === 0 && this.#listed.length) this.#body.rows[0].tabIndex = 0;
  }

  #cell(tag, column, content) {
    const classes = [column.isNumber && "number", column.style].filter(Boolean);
    return element([tag, ...classes].join("."), content);
  }

  #makeRow({ row, parent }) {
    const cells = this.columns.map((c) => this.#cell("td", c, (c.cell ?? c.value)(row)));
    const made = element("tr", cells);
    made.tabIndex = -1;
    made.ariaLevel = parent ? 2 : 1;
    if (row.members) made.ariaExpanded = this.#isOpen(row);
    if (this.isChosen) made.ariaSelected = this.isChosen(row);
    return made;
  }

  // The table is one stop for Tab, at the row that last had the focus.
  #focus(index) {
    this.#makeRowsTo(index);
    this.#body.querySelector("[tabindex='0']").tabIndex = -1;
    this.#body.rows[index].tabIndex = 0;
    this.#body.rows[index].focus();
  }

  #moveTo(wanted) {
    const index = clamp(wanted, 0, this.#listed.length - 1);
    this.#focus(index);
    this.onChoose?.(this.#listed[index].row);
  }

  #activate(index) {
    this.#moveTo(index);
    this.#setOpen(index, !this.#isOpen(this.#listed[index].row));
  }

  #foldOf(index) {
    return this.#listed.findLastIndex(({ parent }, i) => i <= index && !parent);
  }

  #setOpen(index, open) {
    const { row } = this.#listed[index];
    if (!row.members || this.#isOpen(row) === open) return;
    if (!this.#toggled.delete(row.key)) this.#toggled.add(row.key);
    const { scrollTop } = this.#scroller;
    this.#list(index);
    this.#scroller.scrollTop = scrollTop;
    this.#focus(index);
  }
}

// A table of rows that never change, with a search box in `parent`'s heading. A folded row keeps
// the members that match, or all of them if it matches itself.
function showTable(parent, rows, options) {
  const table = new Table(parent, options);
  const textOf = (row) => options.columns.map((c) => (c.isNumber ? "" : c.value(row))).join(" ");
  const search = searchBox(`Search ${options.label}`, (query) => {
    const matches = searchFor(query, textOf) ?? (() => true);
    const narrowed = (row) => {
      const members = row.members?.filter(matches);
      return members?.length ? [{ ...row, members }] : [];
    };
    table.setAllOpen(Boolean(query.trim() || options.startsOpen));
    table.setRows(rows.flatMap((row) => (matches(row) ? [row] : narrowed(row))));
  });
  parent.querySelector(".heading").append(element("div.controls", search));
  table.setRows(rows);
}

const sourceColumn = () => ({
  title: "Source",
  style: "code.wide",
  value: sourceOf,
  cell: (row) => clipped(sourceOf(row)),
});

const bytesColumn = (title, value) => ({
  title,
  isNumber: true,
  value,
  cell: (row) => formatBytes(value(row)),
});
