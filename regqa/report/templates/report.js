// Tabs, filters and keys, and the page's start.
let hasDrawnCohort = false;

function openTab(name) {
  for (const button of document.querySelectorAll("[data-tab]")) {
    button.ariaPressed = String(button.dataset.tab === name);
    find(`#${button.dataset.tab}`).hidden = button.dataset.tab !== name;
  }
  if (name === "cohort" && !hasDrawnCohort) showCohort();
  hasDrawnCohort ||= name === "cohort";
}

function applyFilters() {
  list.refresh();
  showScan(list.scans[0]);
}

function filterBy(name, value) {
  const hadLabel = list.label;
  find("#filters").reset();
  list.filters[name].value = value;
  if (hadLabel) showOnlyLabels(() => true);
  openTab("review");
  applyFilters();
}

// A click on a heading sorts by its column, and a second click reverses the order.
function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = heading.closest("table").tBodies[0];
  const text = (row) => row.cells[heading.cellIndex].textContent;
  body.append(...[...body.rows].sort((one, other) => sign * collator.compare(text(one), text(other))));
}

const KEYS = {
  a: () => decide("accepted"),
  r: () => decide("rejected"),
  u: () => decide("undecided"),
  c: () => find("#comment").focus(),
  n: () => move(1),
  p: () => move(-1),
  arrowright: () => move(1),
  arrowleft: () => move(-1),
  arrowup: () => viewer.scroll(1),
  arrowdown: () => viewer.scroll(-1),
  l: nextLabel,
  v: () => showView(current.views[(current.views.indexOf(current.key) + 1) % current.views.length], list.label),
  1: () => viewer.arrange(PLANES[0]),
  2: () => viewer.arrange(PLANES[1]),
  3: () => viewer.arrange(PLANES[2]),
  "+": () => viewer.zoom(1.3),
  "=": () => viewer.zoom(1.3),
  "-": () => viewer.zoom(1 / 1.3),
  "?": () => find("#keys").toggleAttribute("open"),
};

function onKey(event) {
  const [key, { target }] = [event.key.toLowerCase(), event];
  if (target.matches("#comment, [type=search]")) {
    if (["enter", "escape"].includes(key) && !event.isComposing) target.blur();
    return;
  }
  const isForControl = target.matches("select") || (target.matches("[type=range]") && key.startsWith("arrow"));
  if (event.ctrlKey || event.metaKey || event.altKey || isForControl || find("#review").hidden || !current.scan) return;
  const overlay = viewer.overlays().find((each) => each.key === key);
  const action = overlay ? () => find(`#overlays [name=${overlay.name}]`).click() : KEYS[key];
  if (!action) return;
  event.preventDefault();
  if (!(event.repeat && "ar".includes(key))) action(); // a key that is held must not decide on scans unseen
}

for (const button of document.querySelectorAll("[data-tab]")) button.onclick = () => openTab(button.dataset.tab);
for (const name of ["verdict", "cause"]) {
  for (const button of document.querySelectorAll(`[data-${name}]`)) button.onclick = () => filterBy(name, button.dataset[name]);
}
for (const heading of document.querySelectorAll(".sortable thead th")) heading.onclick = () => sortBy(heading);
for (const form of document.forms) form.onsubmit = (event) => event.preventDefault();
find("#filters").oninput = ({ target }) => {
  if (target.name === "label") showOnlyLabels((value) => !list.label || value === list.label);
  applyFilters();
};
find("#download").onclick = downloadRatings;
document.addEventListener("keydown", onKey);
// After the mouse has set a control, the keys belong to the review again.
let usesMouse = false;
for (const kind of ["pointerdown", "keydown"]) document.addEventListener(kind, () => (usesMouse = kind === "pointerdown"));
document.addEventListener("change", ({ target }) => usesMouse && target.matches("select, [type=range]") && target.blur());
addEventListener("storage", () => {
  for (const scan of list.scans) list.update(scan);
  if (current.scan) showReview();
});

const linkedScan = () => study.scans.find((scan) => location.hash === `#${encodeURIComponent(scan.id)}`);
addEventListener("hashchange", () => linkedScan() && visit(linkedScan()));
list.refresh();
visit(linkedScan() ?? list.scans.find((scan) => reviewOf(scan).isOpen) ?? list.scans[0]);
