// The list of scans. It changes only with its filters, so that no decision moves a scan from under the reviewer.
const MARKS = { accepted: "✓", rejected: "✗", undecided: "" };

const list = {
  filters: find("#filters").elements,
  scans: [],
  items: new Map(),

  get label() {
    return Number(this.filters.label.value);
  },

  refresh() {
    this.scans = this.ordered(study.scans.filter((scan) => this.passes(scan)));
    this.items = new Map(this.scans.map((scan) => [scan, element("button", { onclick: () => showScan(scan) })]));
    for (const scan of this.scans) this.update(scan);
    const items = new DocumentFragment();
    for (const button of this.items.values()) items.append(element("li", {}, button));
    find("#scans").replaceChildren(items);
    find("#listed").textContent = `${this.scans.length} of ${study.scans.length} scans`;
  },

  passes(scan) {
    const { text, verdict, review, cause, order, pictured } = this.filters;
    const hasReview = ({ decision, isStale, isOpen }) => ({ open: isOpen, stale: isStale })[review.value] ?? decision === review.value;
    return (
      scan.id.toLowerCase().includes(text.value.trim().toLowerCase()) &&
      (!verdict.value || verdict.value.includes(scan.verdict)) &&
      (!review.value || hasReview(reviewOf(scan))) &&
      (!cause.value || scan.causes.includes(cause.value)) &&
      (!this.label || Boolean(this.rowOf(scan))) &&
      (order.value !== "sample" || scan.sampled !== null) &&
      (!pictured.checked || hasPictures(scan))
    );
  },

  ordered(scans) {
    const order = this.filters.order.value;
    if (order === "id") return scans.sort((one, other) => collator.compare(one.id, other.id));
    if (order === "sample") return scans.sort((one, other) => one.sampled - other.sampled);
    if (!this.label) return scans;
    const badness = new Map(scans.map((scan) => [scan, labelBadness(this.rowOf(scan))]));
    return scans.sort((one, other) => badness.get(other) - badness.get(one));
  },

  rowOf(scan) {
    const label = this.label;
    const row = scan.labels.find(([value]) => value === label);
    return row && labelRow(scan, row);
  },

  update(scan) {
    const button = this.items.get(scan);
    if (!button) return;
    const { decision, comment, isStale } = reviewOf(scan);
    const { dice, error } = this.label ? this.rowOf(scan) : { dice: scan.dice[0], error: scan.error };
    const hasError = error !== null && (study.template || !study.labels.length);
    const otherwise = scan.isAtlas ? "atlas" : hasError ? `${fixed(error, 1)} mm` : "";
    const mark = isStale ? `${MARKS[decision]}?` : MARKS[decision] || (comment && "…");
    button.classList.toggle("quiet", !hasPictures(scan));
    button.replaceChildren(
      element("span", { className: `verdict ${scan.verdict}` }, scan.verdict),
      element("span", { className: "id", title: scan.id }, scan.id),
      element("span", { className: "number" }, dice === null ? otherwise : fixed(dice, 2)),
      element("span", { className: `mark ${isStale ? "stale" : decision}`, title: comment }, mark),
    );
  },

  point(scan) {
    find("#scans [aria-current]")?.removeAttribute("aria-current");
    this.items.get(scan)?.setAttribute("aria-current", "true");
    reveal(this.items.get(scan));
  },

  beside(scan, step) {
    return this.scans[this.scans.indexOf(scan) + step];
  },
};

// Doubted labels come first, and then those with the lowest Dice or the largest error. One that is rightly empty is last.
function labelBadness({ isDoubted, volume, dice, error }) {
  return isDoubted ? 2 - dice : volume === 0 ? -1 : (error ?? 1 - (dice ?? 1));
}

for (const { value, name } of study.labels) list.filters.label.append(new Option(name, value));
list.filters.label.hidden = !study.labels.length;
list.filters.cause.hidden = list.filters.cause.length < 2;
list.filters.pictured.parentElement.hidden = study.scans.every(hasPictures);
