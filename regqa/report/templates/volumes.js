// Unpacking a view's layers, as report/layers.py packs them. Only the last few views are held.
const HELD_VIEWS = 5;
const unpacked = new Map();

function unpackView(key) {
  const held = unpacked.get(key) ?? unpackLayers(study.views.get(key));
  unpacked.delete(key);
  unpacked.set(key, held);
  if (unpacked.size > HELD_VIEWS) unpacked.delete(unpacked.keys().next().value);
  return held;
}

async function unpackLayers(view) {
  const size = view.shape[0] * view.shape[1] * view.shape[2];
  const layers = await Promise.all(
    Object.entries(view.layers).map(async ([name, layer]) => {
      const blob = blockAsBlob(layer.data);
      const voxels = await (layer.knots ? unpackPicture(blob, size, view.line) : unpackLabels(blob, size));
      return [name, { ...layer, voxels, values: layer.values ?? levelsThrough(layer.knots) }];
    }),
  );
  return { ...view, layers: Object.fromEntries(layers) };
}

function blockAsBlob(number) {
  const text = atob(document.getElementById(`block${number}`).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Blob([bytes]);
}

async function unpackLabels(blob, size) {
  const buffer = await new Response(blob.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  return buffer.byteLength === size ? new Uint8Array(buffer) : new Uint16Array(buffer);
}

async function unpackPicture(blob, size, lineLength) {
  const picture = await createImageBitmap(blob);
  const { width, height } = picture;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(picture, 0, 0);
  const pixels = context.getImageData(0, 0, width, height).data;
  const voxels = new Uint8Array(size);
  for (let line = 0; line * lineLength < size; line++) {
    const start = (line % height) * width + Math.floor(line / height) * lineLength;
    for (let at = 0; at < lineLength; at++) voxels[line * lineLength + at] = pixels[4 * (start + at)];
  }
  return voxels;
}

// What each of the 256 bytes stands for.
function levelsThrough(knots) {
  return Array.from({ length: 256 }, (_, byte) => {
    const after = Math.max(knots.findIndex(([knot]) => knot >= byte), 1);
    const [[from, low], [to, high]] = knots.slice(after - 1);
    return low + ((high - low) * (byte - from)) / (to - from);
  });
}

function valueAt(view, name, place) {
  const { values, voxels } = view.layers[name];
  return values[voxels[place[0] * view.strides[0] + place[1] * view.strides[1] + place[2] * view.strides[2]]];
}

// For each axis, the slice with most of a label, or of all if it is 0. With a prediction, with most of the difference.
function placeOfLabel(view, value) {
  const maps = [view.layers.prediction, view.layers.labels].filter(Boolean);
  const [first, second] = [maps[0], maps.at(-1)];
  if (!first) return null;
  const areas = [0, 1].map(() => view.shape.map((size) => new Uint32Array(size)));
  const [across, deep, high] = view.strides;
  for (let z = 0; z < view.shape[2]; z++) {
    for (let y = 0; y < view.shape[1]; y++) {
      for (let x = 0, at = y * deep + z * high; x < view.shape[0]; x++, at += across) {
        const one = first.values[first.voxels[at]];
        const other = second.values[second.voxels[at]];
        if (value ? one !== value && other !== value : !one && !other) continue;
        const counts = areas[one === other ? 1 : 0];
        counts[0][x]++;
        counts[1][y]++;
        counts[2][z]++;
      }
    }
  }
  const found = areas.find((counts) => counts[0].some(Boolean));
  return found?.map((counts) => counts.indexOf(Math.max(...counts))) ?? (value ? placeOfLabel(view, 0) : null);
}
