// Three linked planes through one view. What the reviewer has set stays from one scan to the next.
const FLICKER_MS = 450;
const CT_WINDOWS = { Lung: [-1350, 150], Bone: [-450, 1050] };
const isRegistration = (layers) => Boolean(layers.moving);
const OVERLAYS = [
  { name: "contours", key: "o", text: "Contours", needs: (has) => has.labels && !has.prediction && !has.moving },
  { name: "prediction", key: "o", text: "Prediction", needs: (has) => has.prediction },
  { name: "difference", key: "x", text: "Difference", needs: (has) => has.prediction && has.labels },
  { name: "own", key: "g", text: "regqa's own, dotted", needs: (has) => has.prediction && has.labels },
  { name: "disagreement", key: "d", text: "Atlases' disagreement", needs: (has) => has.disagreement },
  { name: "flicker", key: "f", text: "Flicker", needs: isRegistration },
  { name: "swapped", key: "s", text: "Other scan", needs: isRegistration },
  { name: "edges", key: "e", text: "Edges", needs: isRegistration },
  { name: "error", key: "m", text: "Error map", needs: (has) => has.error },
  { name: "regions", key: "o", text: "Template's labels", needs: (has) => has.moving && has.labels },
];

const viewer = {
  view: null,
  subject: null, // the view's key, the scan under review, and the label to bring out
  on: { contours: true, prediction: true, difference: true, edges: true },
  hiddenLabels: new Set(),
  cursor: [0, 0, 0],
  centre: [0, 0, 0],
  largePlane: null,
  pointedPane: null,
  isBlinked: false,
  form: find("#display").elements,

  async open(subject) {
    this.subject = subject;
    const { key } = subject;
    const listed = study.views.get(key);
    // The last scan's slices must not stand under this one's name for a moment.
    [this.view, find("#stage").dataset.view] = [null, ""];
    for (const pane of panes) pane.clear();
    const view = listed?.shape ? await unpackView(key) : null;
    if (this.subject !== subject) return;
    this.view = view;
    [find("#panes").hidden, find("#display").hidden, find("#no-picture").hidden] = [!view, !view, Boolean(view)];
    find("#overlays").replaceChildren(...this.overlays().map((overlay) => this.switchFor(overlay)));
    if (view) {
      find("#presets").replaceChildren(...this.presets());
      this.arrange();
      this.goTo(subject.focus, isRegistration(view.layers) && !subject.isChosen ? view.cursor : null);
    } else {
      find("#caption").replaceChildren();
      const getIt = commandLine("Add it with", `${study.commands.report} ${shellWord(`--show=${key}`)}`);
      const why = listed?.problem ?? "The page was made without this picture, to keep it small.";
      find("#no-picture").replaceChildren(element("p", {}, why), listed ? "" : getIt);
    }
    find("#stage").dataset.view = key;
  },

  get isReady() {
    return find("#stage").dataset.view !== "";
  },

  overlays() {
    return OVERLAYS.filter((overlay) => this.view && overlay.needs(this.view.layers));
  },

  switchFor({ name, key, text }) {
    const box = element("input", { type: "checkbox", name, checked: Boolean(this.on[name]) });
    box.onchange = () => {
      this.on[name] = box.checked;
      this.draw();
    };
    return element("label", {}, box, ` ${text} `, element("kbd", {}, key));
  },

  presets() {
    const { window: own, unit } = this.view.layers.grey;
    const span = own[1] - own[0];
    return Object.entries(unit ? { "Soft tissue": own, ...CT_WINDOWS } : { Reset: own }).map(([name, [low, high]]) => {
      const onclick = () => this.set({ level: (low + high - own[0] - own[1]) / 2 / span, width: Math.log2((high - low) / span) });
      return element("button", { type: "button", onclick }, name);
    });
  },

  set(values) {
    for (const [name, value] of Object.entries(values)) this.form[name].value = value;
    this.draw();
  },

  get display() {
    const [level, width, zoom] = ["level", "width", "zoom"].map((name) => this.form[name].valueAsNumber);
    return { level, width, zoom, radiological: this.form.radiological.checked, cursor: this.cursor, centre: this.centre };
  },

  // The large plane is the one that was acquired, until another is chosen.
  arrange(chosen) {
    if (!this.view) return;
    const { shape, spacing } = this.view;
    const present = panes.filter(({ plane }) => shape[plane.across] > 1 && shape[plane.up] > 1);
    const acquired = present.reduce((best, pane) => (spacing[pane.plane.cut] > 1.2 * spacing[best.plane.cut] ? pane : best));
    this.largePlane = chosen ?? this.largePlane;
    const large = present.find(({ plane }) => plane === this.largePlane) ?? acquired;
    for (const pane of panes) {
      pane.figure.hidden = !present.includes(pane);
      pane.figure.className = present.length === 1 ? "alone" : pane === large ? "large" : "";
    }
  },

  goTo(label, place) {
    this.subject.focus = label;
    if (!this.view) return;
    this.cursor = [...(place ?? placeOfLabel(this.view, label) ?? this.view.cursor)];
    this.centre = [...this.cursor];
    this.draw();
  },

  scroll(steps, pane = this.pointedPane ?? panes.find(({ figure }) => figure.className)) {
    if (!this.view) return;
    const { cut } = pane.plane;
    this.cursor[cut] = clamp(this.cursor[cut] + steps, 0, this.view.shape[cut] - 1);
    this.draw();
  },

  zoom(factor) {
    this.centre = [...this.cursor];
    this.set({ zoom: this.display.zoom * factor });
  },

  // A registration starts on the scan under review.
  get base() {
    if (!isRegistration(this.view.layers)) return "grey";
    const isSwapped = this.on.flicker ? this.isBlinked : Boolean(this.on.swapped);
    const isMoved = this.subject.key.startsWith(`${this.subject.scan.id}/`);
    return isMoved !== isSwapped ? "moving" : "grey";
  },

  draw() {
    if (!this.view) return;
    const on = { ...this.on, edges: this.on.edges && !this.on.flicker };
    const isShown = (value) => value !== 0 && !this.hiddenLabels.has(value);
    for (const pane of panes) pane.draw(this.view, this.display, { base: this.base, on, isShown, focus: this.subject.focus });
    find("#caption").replaceChildren(...this.caption(on).flatMap((part) => [part, " "]));
  },

  caption(on) {
    const { layers, spacing, shape } = this.view;
    const swatch = (className, text) => element("span", { className }, text);
    const parts = [];
    if (layers.moving) {
      const [moving, fixedId] = this.subject.key.split("/");
      const names = [`${moving}, moved`, fixedId];
      if (this.base === "grey") names.reverse();
      parts.push(element("b", {}, `Grey: ${names[0]}.`), on.edges ? `Edges: ${names[1]}.` : "");
      if (on.error && layers.error) parts.push(swatch("ramp", `Error from 0 to ${study.hotError} mm.`));
    } else if (layers.prediction) {
      parts.push(element("b", {}, on.prediction ? "Coloured contours: the prediction." : "The prediction is hidden."));
      if (on.own) parts.push(`Dotted white: ${this.subject.scan.drawnBy}.`);
      if (on.difference) parts.push("It has", swatch("more", "red"), "and lacks", swatch("less", "blue"), `against ${this.subject.scan.drawnBy}.`);
    } else if (layers.labels) {
      parts.push(element("b", {}, `Contours: ${this.subject.scan.drawnBy}.`));
    }
    if (on.disagreement && layers.disagreement) parts.push(swatch("ramp", "0 to 60% of the atlases outvoted."));
    const voxel = spacing.filter((_, axis) => shape[axis] > 1).map((side) => Number(side.toPrecision(2)));
    return [...parts, swatch("quiet", `Shown at ${voxel.join(" × ")} mm.`)];
  },

  // What lies at a place.
  reading(place) {
    const { layers } = this.view;
    const map = ["prediction", "labels"].find((name) => layers[name]);
    const label = map && valueAt(this.view, map, place);
    return [
      label && labelName(label),
      layers[this.base].unit && `${Math.round(valueAt(this.view, this.base, place) / 5) * 5} HU`,
      layers.error && `error ${valueAt(this.view, "error", place).toFixed(1)} mm`,
    ]
      .filter(Boolean)
      .join(", ");
  },
};

class Pane {
  constructor(plane) {
    this.plane = plane;
    this.canvas = element("canvas", { role: "img", ariaLabel: `The ${plane.name} slice` });
    this.slider = element("input", { type: "range", min: 0, ariaLabel: `Which ${plane.name} slice` });
    this.sides = ["left", "right", "bottom", "top"].map((side) => element("span", { className: `side ${side}` }));
    this.reading = element("span", { className: "reading" });
    this.figure = element("figure", { id: plane.name }, element("div", {}, this.canvas, ...this.sides, this.reading), this.slider);
    this.wheeled = 0;

    this.slider.oninput = () => viewer.scroll(this.slider.valueAsNumber - viewer.cursor[plane.cut], this);
    this.canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.canvas.onpointerdown = this.canvas.onpointermove = (event) => this.point(event);
    this.canvas.oncontextmenu = (event) => event.preventDefault();
    this.canvas.ondblclick = () => viewer.arrange(plane);
    this.canvas.onpointerleave = () => {
      viewer.pointedPane = null;
      this.reading.textContent = "";
    };
    new ResizeObserver(() => viewer.draw()).observe(this.canvas);
  }

  clear() {
    this.canvas.getContext("2d").reset();
  }

  draw(view, display, layers) {
    const { canvas } = this;
    const box = { width: canvas.clientWidth, height: canvas.clientHeight };
    if (!box.width || !box.height) return;
    [canvas.width, canvas.height] = [box.width * devicePixelRatio, box.height * devicePixelRatio];
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    this.slice = new Slice(view, this.plane, display, box);
    this.slice.draw(context, layers);
    this.sides.forEach((side, at) => (side.textContent = view.hasSides ? this.slice.sides[at] : ""));
    Object.assign(this.slider, { max: view.shape[this.plane.cut] - 1, value: display.cursor[this.plane.cut] });
  }

  // A mouse's notch is one slice, and a touchpad's many small steps add up to one.
  wheel(event) {
    if (!viewer.view || (viewer.view.shape.includes(1) && !event.ctrlKey)) return;
    event.preventDefault();
    if (event.ctrlKey) return viewer.zoom(event.deltaY < 0 ? 1.1 : 1 / 1.1);
    this.wheeled += event.deltaMode ? Math.sign(event.deltaY) : clamp(event.deltaY / 25, -1, 1);
    const steps = Math.trunc(this.wheeled);
    this.wheeled -= steps;
    if (steps) viewer.scroll(-steps, this);
  }

  point(event) {
    if (!viewer.view || !this.slice) return;
    viewer.pointedPane = this;
    const place = this.slice.placeAt(event.offsetX, event.offsetY);
    this.reading.textContent = viewer.reading(place);
    if (event.buttons === 1) {
      viewer.cursor = place;
      viewer.draw();
    } else if (event.buttons === 2) {
      const { level, width } = viewer.display;
      viewer.set({ level: level + event.movementY / 300, width: width + event.movementX / 150 });
    }
  }
}

const panes = PLANES.map((plane) => new Pane(plane));
find("#panes").append(...panes.map((pane) => pane.figure));
viewer.form.radiological.checked = study.radiological;
find("#display").oninput = (event) => (event.target.name === "zoom" ? viewer.zoom(1) : viewer.draw());
setInterval(() => {
  if (!(viewer.on.flicker && viewer.view?.layers.moving)) return;
  viewer.isBlinked = !viewer.isBlinked;
  viewer.draw();
}, FLICKER_MS);
