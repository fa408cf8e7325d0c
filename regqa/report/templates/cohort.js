// The cohort at a glance: the errors of all pairs, and each label's volumes.
const LISTED_PAIRS = 100;
const NAMED_OUTLIERS = 12;
const BAND_COLUMNS = 500;
const VERDICT_COLOURS = [null, "#ffb400", "#ff2020"];

const pairs = study.pairs.map(([moving, fixedPlace, severity, error, reason]) => ({ moving, fixed: fixedPlace, severity, error, reason }));
const pairKey = (pair) => `${study.ids[pair.moving]}/${study.ids[pair.fixed]}`;

function visit(scan, subject) {
  openTab("review");
  showScan(scan, subject);
}

function visitPair(pair) {
  const [moving, fixedScan] = [pair.moving, pair.fixed].map((place) => scansById.get(study.ids[place]));
  const key = pairKey(pair);
  visit([fixedScan, moving].find((scan) => scan?.views.includes(key)) ?? fixedScan ?? moving, { key });
}

// With most pairs made, a matrix. Otherwise that would be nearly empty, and each scan gets a column of its own pairs.
function pairCells() {
  const scans = study.ids.length;
  if (3 * pairs.length > scans ** 2 && scans <= BAND_COLUMNS) {
    return { columns: scans, rows: scans, isMatrix: true, cells: pairs.map((pair) => [pair.moving, pair.fixed, pair]) };
  }
  const partners = new Uint32Array(scans);
  for (const pair of pairs) for (const place of [pair.moving, pair.fixed]) partners[place]++;
  const ranks = new Map(study.scans.map((scan, rank) => [scan.id, rank]));
  const heights = new Uint32Array(scans);
  const stacked = pairs.map((pair) => {
    const isMoving = study.ids[pair.fixed] === study.template || partners[pair.moving] < partners[pair.fixed];
    const rank = ranks.get(study.ids[isMoving ? pair.moving : pair.fixed]) ?? ranks.get(study.ids[pair.moving]);
    return [rank, heights[rank]++, pair];
  });
  const band = heights.reduce((most, height) => Math.max(most, height)) + 1;
  const cells = stacked.map(([rank, row, pair]) => [rank % BAND_COLUMNS, row + band * Math.floor(rank / BAND_COLUMNS), pair]);
  return { columns: Math.min(ranks.size, BAND_COLUMNS), rows: band * Math.ceil(ranks.size / BAND_COLUMNS), cells };
}

function drawPairs(canvas) {
  const { columns, rows, isMatrix, cells } = pairCells();
  const wide = clamp(Math.floor((isMatrix ? 640 : 1100) / columns), 2, 22);
  const tall = isMatrix ? wide : clamp(Math.floor(400 / rows), 2, Math.max(wide, 8));
  const margin = isMatrix && wide >= 11 ? Math.min(10 + 7 * Math.max(...study.ids.map((id) => id.length)), 150) : 0;
  [canvas.width, canvas.height] = [margin + columns * wide, margin + rows * tall];
  const context = canvas.getContext("2d");
  for (const [column, row, { error, severity }] of cells) {
    const [left, top] = [margin + column * wide, margin + row * tall];
    context.fillStyle = error === null ? "#888" : `hsl(212 55% ${95 - 70 * Math.min(error / study.hotError, 1)}%)`;
    context.fillRect(left, top, wide - (wide > 5), tall - (tall > 5));
    context.fillStyle = VERDICT_COLOURS[severity];
    if (severity) context.fillRect(left + (wide >> 2), top + (tall >> 2), Math.max(wide >> 1, 2), Math.max(tall >> 1, 2));
  }
  Object.assign(context, { fillStyle: "#1c2330", font: "11px system-ui", textBaseline: "middle" });
  for (const [place, id] of margin ? study.ids.entries() : []) {
    const middle = margin + (place + 0.5) * wide;
    context.textAlign = "right";
    context.fillText(id, margin - 4, middle, margin - 6);
    context.rotate(-Math.PI / 2);
    context.textAlign = "left";
    context.fillText(id, 4 - margin, middle, margin - 6);
    context.resetTransform();
  }
  find("#pair-key").replaceChildren(
    isMatrix ? "A row for each fixed scan, and a column for each moving one. " : "A column for each scan, worst first. ",
    element("span", { className: "ramp pale" }, `Error from 0 to ${study.hotError} mm`),
    ". A yellow dot is a registration to check, and a red one has failed.",
  );

  const byCell = new Map(cells.map(([column, row, pair]) => [row * columns + column, pair]));
  const pointed = ({ offsetX, offsetY }) =>
    offsetX >= margin && byCell.get(Math.floor((offsetY - margin) / tall) * columns + Math.floor((offsetX - margin) / wide));
  canvas.onclick = (event) => pointed(event) && visitPair(pointed(event));
  canvas.onpointermove = (event) => {
    const pair = pointed(event);
    if (!pair) return;
    const outcome = `${VERDICTS[pair.severity]}, ${fixed(pair.error, 1)} mm; ${study.texts[pair.reason]}`;
    find("#pair-pointed").textContent = `${pairKey(pair).replace("/", " onto ")}: ${outcome}`;
  };
}

function listDoubtedPairs(table) {
  const doubted = pairs.filter((pair) => pair.severity);
  table.hidden = !doubted.length;
  for (const pair of doubted.slice(0, LISTED_PAIRS)) {
    const className = study.views.has(pairKey(pair)) ? "link" : "link quiet";
    table.tBodies[0].insertRow().append(
      element("th", {}, element("button", { className, onclick: () => visitPair(pair) }, pairKey(pair).replace("/", " onto "))),
      element("td", { className: VERDICTS[pair.severity] }, VERDICTS[pair.severity]),
      element("td", {}, fixed(pair.error, 1)),
      element("td", { className: "words" }, study.texts[pair.reason]),
    );
  }
  if (doubted.length > LISTED_PAIRS) table.createCaption().append(`The worst ${LISTED_PAIRS}; errors.csv has them all.`);
}

function listVolumes(table) {
  const volumes = new Map(study.labels.map(({ value }) => [value, new Map()]));
  for (const scan of study.scans) {
    for (const [value, volume] of scan.labels) if (volume !== null) volumes.get(value).set(scan.id, volume);
  }
  for (const label of study.labels.filter(({ median }) => median !== undefined)) {
    const own = volumes.get(label.value);
    const links = label.outliers.map((id) => {
      const onclick = () => visit(scansById.get(id), { key: id, label: label.value });
      return element("button", { className: "link", onclick }, `${id} (${significant(own.get(id))})`);
    });
    const rest = links.splice(NAMED_OUTLIERS);
    const more = element("button", { onclick: () => more.replaceWith(...rest) }, `and ${rest.length} more`);
    table.tBodies[0].insertRow().append(
      element("th", {}, label.name),
      element("td", {}, significant(label.median)),
      element("td", {}, volumeStrip(label, own)),
      element("td", { className: "words" }, ...links, rest.length ? more : ""),
    );
  }
}

// From a quarter of the median to four times it. What lies beyond stands at the ends.
function volumeStrip({ value, median, outliers }, volumes) {
  const canvas = element("canvas", { width: 720, height: 44, className: "strip" });
  const context = canvas.getContext("2d");
  const leftOf = (volume) => 360 + 170 * clamp(Math.log2(volume / median) || 0, -2, 2);
  const dots = [...volumes].map(([id, volume], at) => ({ id, left: leftOf(volume), top: 10 + 24 * ((at * 0.618) % 1) }));
  const far = new Set(outliers);
  context.fillStyle = "#d9dde3";
  for (const factor of [0.25, 0.5, 1, 2, 4]) context.fillRect(359 + 170 * Math.log2(factor), 0, 2, 44);
  for (const { id, left, top } of dots) {
    context.fillStyle = far.has(id) ? "#c62828" : "#1f5fbf70";
    context.beginPath();
    context.arc(left, top, far.has(id) ? 6 : 4, 0, 2 * Math.PI);
    context.fill();
  }
  const nearest = ({ offsetX, offsetY }) => {
    const scale = canvas.width / canvas.clientWidth;
    const distance = ({ left, top }) => Math.hypot(left - scale * offsetX, top - scale * offsetY);
    return dots.reduce((best, dot) => (distance(dot) < distance(best) ? dot : best)).id;
  };
  canvas.onpointermove = (event) => (canvas.title = `${nearest(event)}: ${significant(volumes.get(nearest(event)))} mL`);
  canvas.onclick = (event) => visit(scansById.get(nearest(event)), { key: nearest(event), label: value });
  return canvas;
}

function showCohort() {
  if (pairs.length) {
    drawPairs(find("#pairs"));
    listDoubtedPairs(find("#doubted-pairs"));
  }
  if (find("#volumes")) listVolumes(find("#volumes"));
}
