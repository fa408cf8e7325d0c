// Drawing one slice of a view. The volume's axes run to the patient's right, front and top.
const PLANES = [
  { name: "axial", cut: 2, across: 0, up: 1 },
  { name: "coronal", cut: 1, across: 0, up: 2 },
  { name: "sagittal", cut: 0, across: 1, up: 2 },
];
const SIDES = ["LR", "PA", "IS"];
const MORE = [255, 50, 50, 105];
const LESS = [60, 140, 255, 125];
const EDGE_SHARE = 0.3; // of the ridges, the strongest

class Slice {
  constructor(view, plane, display, box) {
    Object.assign(this, { view, plane, display });
    [this.width, this.height] = [view.shape[plane.across], view.shape[plane.up]];
    this.isFlipped = plane.across === 1 || display.radiological; // a profile looks to the left
    const [wide, tall] = [view.spacing[plane.across], view.spacing[plane.up]];
    const scale = display.zoom * Math.min(box.width / (wide * this.width), box.height / (tall * this.height));
    this.step = [wide * scale, tall * scale];
    const centre = this.pixelOf(display.centre);
    this.corner = [box.width, box.height].map((room, axis) => {
      const spare = room - this.step[axis] * (axis ? this.height : this.width);
      return spare >= 0 ? spare / 2 : clamp(room / 2 - centre[axis] * this.step[axis], spare, 0);
    });
  }

  // From a place in the volume to the middle of its pixel, counted from the top left.
  pixelOf(place) {
    const along = place[this.plane.across] + 0.5;
    return [this.isFlipped ? this.width - along : along, this.height - place[this.plane.up] - 0.5];
  }

  placeAt(left, top) {
    const column = clamp(Math.floor((left - this.corner[0]) / this.step[0]), 0, this.width - 1);
    const row = clamp(Math.floor((top - this.corner[1]) / this.step[1]), 0, this.height - 1);
    const place = [...this.display.cursor];
    place[this.plane.across] = this.isFlipped ? this.width - 1 - column : column;
    place[this.plane.up] = this.height - 1 - row;
    return place;
  }

  // A layer's values, row by row from the top left.
  values(name) {
    const { voxels, values } = this.view.layers[name];
    const [depth, across, up] = [this.plane.cut, this.plane.across, this.plane.up].map((axis) => this.view.strides[axis]);
    const first = this.display.cursor[this.plane.cut] * depth + (this.isFlipped ? (this.width - 1) * across : 0);
    const result = new Float64Array(this.width * this.height);
    for (let row = 0, at = 0; row < this.height; row++) {
      let voxel = first + (this.height - 1 - row) * up;
      for (let column = 0; column < this.width; column++, voxel += this.isFlipped ? -across : across) {
        result[at++] = values[voxels[voxel]];
      }
    }
    return result;
  }

  draw(context, { base, on, isShown, focus }) {
    const { layers } = this.view;
    const grey = this.windowed(base, this.display);
    this.paint(context, true, (at) => [grey[at], grey[at], grey[at], 255]);
    for (const [name, most] of [["error", study.hotError], ["disagreement", 60]]) {
      if (!(on[name] && layers[name])) continue;
      const shares = this.values(name).map((value) => Math.min(value / most, 1));
      this.paint(context, true, (at) => shares[at] && [...heatColour(shares[at]), 170 * Math.sqrt(shares[at])]);
    }
    if (layers.moving) {
      if (on.edges) this.drawEdges(context, base === "grey" ? "moving" : "grey");
      if (on.regions && layers.labels) this.outline(context, "labels", isShown, focus);
    } else if (layers.prediction) {
      if (on.difference && layers.labels) this.shadeDifference(context, isShown);
      if (on.own && layers.labels) this.outline(context, "labels", isShown, null, "#fff");
      if (on.prediction) this.outline(context, "prediction", isShown, focus);
    } else if (on.contours && layers.labels) {
      this.outline(context, "labels", isShown, focus);
    }
    this.mark(context);
  }

  // From 0 to 255. The level and the width are set against the layer's own window, so that they suit every scan.
  windowed(name, { level, width }) {
    const [low, high] = this.view.layers[name].window;
    const [middle, span] = [(low + high) / 2 + level * (high - low), (high - low) * 2 ** width];
    return this.values(name).map((value) => clamp(255 * ((value - middle) / span + 0.5), 0, 255));
  }

  paint(context, isSmooth, colourAt) {
    const picture = new ImageData(this.width, this.height);
    for (let at = 0; at < this.width * this.height; at++) {
      const colour = colourAt(at);
      for (let channel = 0; colour && channel < 4; channel++) picture.data[4 * at + channel] = colour[channel];
    }
    const small = new OffscreenCanvas(this.width, this.height);
    small.getContext("2d").putImageData(picture, 0, 0);
    context.imageSmoothingEnabled = isSmooth;
    context.drawImage(small, ...this.corner, this.width * this.step[0], this.height * this.step[1]);
  }

  shadeDifference(context, isShown) {
    const [theirs, ours] = [this.values("prediction"), this.values("labels")];
    this.paint(context, false, (at) => theirs[at] !== ours[at] && (isShown(theirs[at]) ? MORE : isShown(ours[at]) && LESS));
  }

  // Along the voxels' own borders. With a colour they are dashed, so that they never pass for the labels under review.
  outline(context, name, isShown, focus, colour) {
    const [labels, paths] = [this.values(name), new Map()];
    const labelAt = (column, row) => (column >= 0 && column < this.width && labels[row * this.width + column]) || 0;
    const widthOf = (value) => (value === focus && study.labels.length > 1 ? 2.2 : 1.2);
    const border = (one, other, column, row, right, down) => {
      if (one === other) return;
      for (const [value, side] of [[one, 1], [other, -1]].filter(([value]) => isShown(value))) {
        const [left, top] = this.point(column, row);
        const inset = (side * widthOf(value)) / 2; // so that two labels that touch both show
        const start = [left + inset * down, top + inset * right];
        if (!paths.has(value)) paths.set(value, new Path2D());
        paths.get(value).moveTo(...start);
        paths.get(value).lineTo(start[0] + right * this.step[0], start[1] + down * this.step[1]);
      }
    };
    for (let row = 0; row <= this.height; row++) {
      for (let column = 0; column <= this.width; column++) {
        border(labelAt(column, row), labelAt(column - 1, row), column, row, 0, 1);
        border(labelAt(column, row), labelAt(column, row - 1), column, row, 1, 0);
      }
    }
    context.setLineDash(colour ? [1.5, 2.5] : []);
    context.lineCap = colour ? "butt" : "square";
    for (const [value, path] of paths) {
      Object.assign(context, { strokeStyle: colour ?? labelColour(value), lineWidth: widthOf(value) }).stroke(path);
    }
    context.setLineDash([]);
  }

  // A dash along each edge, where the slope is steeper than one pixel up or down it, and among the steepest.
  drawEdges(context, name) {
    const { width, height } = this;
    let grey = this.windowed(name, { level: 0, width: 0 });
    for (let round = 0; round < clamp(2 / Math.min(...this.step), 1, 4); round++) grey = blurred(grey, width);
    const slopeAt = (at) => [grey[at + 1] - grey[at - 1], grey[at + width] - grey[at - width]];
    const steepness = grey.map((_, at) => Math.hypot(...slopeAt(at)) || 0);
    const ridges = [];
    for (let row = 2; row < height - 2; row++) {
      for (let at = row * width + 2; at < (row + 1) * width - 2; at++) {
        if (steepness[at] < 4) continue;
        const [right, down] = slopeAt(at).map((part) => Math.round((1.3 * part) / steepness[at]));
        const next = right + down * width;
        const [ahead, behind] = [steepness[at] - steepness[at + next], steepness[at] - steepness[at - next]];
        const peak = (behind - ahead) / (2 * (behind + ahead)); // of the parabola through the three
        if (ahead > 0 && behind >= 0) ridges.push([at, (at % width) + 0.5 + peak * right, row + 0.5 + peak * down]);
      }
    }
    ridges.sort(([one], [other]) => steepness[other] - steepness[one]);
    context.beginPath();
    for (const [at, column, row] of ridges.slice(0, EDGE_SHARE * ridges.length)) {
      const [right, down] = slopeAt(at).map((part) => (0.6 * part) / steepness[at]);
      context.moveTo(...this.point(column - down, row + right));
      context.lineTo(...this.point(column + down, row - right));
    }
    Object.assign(context, { strokeStyle: "#2cf58a", lineWidth: 1.3, lineCap: "round" }).stroke();
  }

  // Ticks at the borders show where the other planes cut, and hide nothing.
  mark(context) {
    if (this.view.shape.includes(1)) return;
    const [left, top] = this.point(...this.pixelOf(this.display.cursor));
    const { clientWidth, clientHeight } = context.canvas;
    context.fillStyle = "#6cf";
    for (const end of [0, clientHeight - 7]) context.fillRect(left - 0.5, end, 1, 7);
    for (const end of [0, clientWidth - 7]) context.fillRect(end, top - 0.5, 7, 1);
  }

  point(column, row) {
    return [this.corner[0] + column * this.step[0], this.corner[1] + row * this.step[1]];
  }

  // At the left, right, bottom and top.
  get sides() {
    const across = [...SIDES[this.plane.across]];
    return [...(this.isFlipped ? across.reverse() : across), ...SIDES[this.plane.up]];
  }
}

function blurred(values, width) {
  const along = (step) => (value, at, all) => ((all[at - step] ?? value) + 2 * value + (all[at + step] ?? value)) / 4;
  return values.map(along(1)).map(along(width));
}
