// The scan under review: its verdict, its views, its labels and the decision on it.
const current = { scan: null, views: [], key: "" };

// `key` is a view that need not be one of the scan's own, and `label` the one to look at.
function showScan(scan, { key, label = list.label } = {}) {
  find("#scan").hidden = !scan;
  find("#legend").hidden = !scan || !study.labels.length;
  current.scan = scan;
  if (!scan) return;
  const place = Math.max(current.views.indexOf(current.key), 0);
  const same = study.views.has(scan.views[place]) ? scan.views[place] : scan.views[0];
  current.views = [...new Set([...scan.views, key ?? same])];
  history.replaceState(null, "", `#${encodeURIComponent(scan.id)}`);
  list.point(scan);

  find("#scan-id").textContent = scan.id;
  Object.assign(find("#scan-verdict"), { className: `verdict ${scan.verdict}`, textContent: scan.verdict });
  const numbers = [
    scan.isAtlas && "atlas",
    scan.dice[0] !== null && `${scan.isPredicted ? "the prediction's " : ""}Dice ${withInterval(...scan.dice)}`,
    scan.error !== null && `error ${fixed(scan.error, 1)} mm`,
  ];
  find("#scan-numbers").textContent = numbers.filter(Boolean).join(" · ");
  find("#scan-reason").textContent = scan.reason;
  find("#previous").disabled = !list.beside(scan, -1);
  find("#next").disabled = !list.beside(scan, 1);
  showReview();
  showLabels(scan);
  showView(key ?? same, label).then(() => {
    const next = list.beside(scan, 1)?.views[place];
    if (study.views.get(next)?.shape) unpackView(next);
  });
}

function showView(key, label) {
  const { scan } = current;
  current.key = key;
  find("#views").replaceChildren(
    ...current.views.map((each) => {
      const text = each.includes("/") ? each.replace("/", " onto ") : scan.labels.length || scan.isAtlas ? "Labels" : "Scan";
      return element("button", { ariaPressed: String(each === key), onclick: () => showView(each, list.label) }, text);
    }),
  );
  const commands = Object.entries(study.views.get(key)?.commands ?? scan.commands);
  find("#commands").replaceChildren(...commands.map(([name, command]) => commandLine(name, command)));
  pointAtLabel(label || scan.focus);
  return viewer.open({ key, scan, focus: label || scan.focus, isChosen: Boolean(label) });
}

function showReview() {
  const { decision, comment, isStale } = reviewOf(current.scan);
  const stale = isStale ? ", out of date: it has changed since" : "";
  const textContent = decision === "undecided" ? "" : decision + stale;
  Object.assign(find("#scan-review"), { className: isStale ? "stale" : decision, textContent });
  for (const button of document.querySelectorAll("[data-decision]")) {
    button.ariaPressed = String(button.dataset.decision === decision && !isStale && decision !== "undecided");
  }
  find("#comment").value = comment;
  list.update(current.scan);
  showProgress();
}

function decide(decision) {
  if (!current.scan || !viewer.isReady) return;
  rate(current.scan, { decision });
  showReview();
  if (decision === "undecided") return;
  const later = list.scans.slice(list.scans.indexOf(current.scan) + 1);
  const isOpen = (scan) => reviewOf(scan).isOpen;
  const candidates = list.scans.some(isOpen) ? later.filter(isOpen) : later; // a list of decided scans is being revised
  const next = candidates.find(hasPictures) ?? candidates[0];
  if (next) showScan(next);
  else find("#scan-review").append(". That is the end of this list.");
}

function move(step) {
  const scan = list.beside(current.scan, step);
  if (scan) showScan(scan);
}

function showLabels(scan) {
  const listed = scan.labels.length ? scan.labels : study.labels.map(({ value }) => [value]);
  const urgency = (row) => (row.value === scan.focus ? Infinity : labelBadness(row));
  const rows = listed.map((row) => labelRow(scan, row)).sort((one, other) => urgency(other) - urgency(one));
  find("#labels").replaceChildren(...rows.map((row) => labelItem(row, scan)));
}

function labelItem({ value, volume, flag, dice, low, high, error, isDoubted }, scan) {
  const box = element("input", { type: "checkbox", checked: !viewer.hiddenLabels.has(value), ariaLabel: labelName(value) });
  box.style.accentColor = labelColour(value);
  box.onchange = () => {
    viewer.hiddenLabels[box.checked ? "delete" : "add"](value);
    viewer.draw();
  };
  const isOutlier = labelsByValue.get(value)?.outliers?.includes(scan.id);
  const facts = [
    dice !== null && withInterval(dice, low, high),
    error !== null && `${fixed(error, 1)} mm`,
    volume !== null && `${significant(volume)} mL${isOutlier ? ", an outlier" : ""}`,
  ];
  const button = element(
    "button",
    { value, onclick: () => goToLabel(value) },
    element("span", { className: isDoubted ? "failed" : "" }, labelName(value)),
    element("span", { className: "quiet" }, facts.filter(Boolean).join(" · ")),
    flag && !study.template ? element("span", { className: isDoubted ? "failed" : "quiet" }, flag) : "",
  );
  return element("li", {}, box, button);
}

function goToLabel(value) {
  pointAtLabel(value);
  viewer.goTo(value);
}

function pointAtLabel(value) {
  for (const button of find("#labels").querySelectorAll("button")) button.ariaPressed = String(Number(button.value) === value);
  reveal(find("#labels [aria-pressed=true]"));
}

function nextLabel() {
  const buttons = [...find("#labels").querySelectorAll("button")];
  const next = buttons[(buttons.findIndex((button) => button.ariaPressed === "true") + 1) % buttons.length];
  next?.click();
}

function showOnlyLabels(isShown) {
  viewer.hiddenLabels = new Set(study.labels.map(({ value }) => value).filter((value) => !isShown(value)));
  if (current.scan) showLabels(current.scan);
  viewer.draw();
}

for (const button of document.querySelectorAll("[data-decision]")) {
  // Neither a double click nor a later Space or Enter may decide on the next scan unseen.
  button.onclick = ({ detail: clicks }) => {
    if (clicks) button.blur();
    if (clicks < 2) decide(button.dataset.decision);
  };
  button.onkeydown = (event) => event.repeat && event.preventDefault();
}
find("#previous").onclick = () => move(-1);
find("#next").onclick = () => move(1);
find("#all-labels").onclick = () => showOnlyLabels(() => true);
find("#no-labels").onclick = () => showOnlyLabels(() => false);
find("#comment").oninput = ({ target }) => {
  rate(current.scan, { comment: target.value });
  list.update(current.scan);
  showProgress();
};
