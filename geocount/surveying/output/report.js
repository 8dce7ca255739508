"use strict";
const byId = (id) => document.getElementById(id);
const ARRAYS = { uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array };

function unpack(key, value) {
  if (!value || !ARRAYS[value.type]) return value;
  const text = atob(value.data), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new ARRAYS[value.type](bytes.buffer);
}

const map = JSON.parse(byId("data").textContent, unpack);
const canvas = byId("map"), pen = canvas.getContext("2d"), dots = document.createElement("canvas");
// With more marks than this in view, they are set as pixels, which is many times faster than drawing shapes.
const MOST_SHAPES = 12000;
const CORNERS = {
  square: [[-1, -1], [1, -1], [1, 1], [-1, 1]],
  diamond: [[0, -1.5], [1.5, 0], [0, 1.5], [-1.5, 0]],
  triangle: [[0, -1.5], [1.35, 1], [-1.35, 1]],
};
// The map's centre in its own units, and CSS pixels to a unit.
const view = { x: 0, y: 0, scale: 1 };
const size = { width: 0, height: 0, ratio: 1 };
const toX = (x) => (x - view.x) * view.scale + size.width / 2;
const toY = (y) => (y - view.y) * view.scale + size.height / 2;

const imagery = map.pictures.length ? { label: "Imagery", on: true } : null;
const rows = map.rows && { ...map.rows, label: "Rows", colour: map.colours.tree, width: 1, on: false };
const blocks = { ...map.blocks, label: "Blocks", colour: map.colours.block, width: 1.2, on: true };
const audit = { ...map.audit, label: "Audit plots", colour: map.colours.audit, width: 2, on: false };
for (const layer of map.layers) layer.on = true;

function trace(target, shape, x, y, radius) {
  if (shape === "circle") {
    target.moveTo(x + radius, y);
    target.arc(x, y, radius, 0, 2 * Math.PI);
    return;
  }
  const corners = CORNERS[shape], last = corners[corners.length - 1];
  target.moveTo(x + last[0] * radius, y + last[1] * radius);
  for (const [dx, dy] of corners) target.lineTo(x + dx * radius, y + dy * radius);
}

function paint(target, layer, radius) {
  target.fillStyle = layer.colour;
  target.strokeStyle = layer.hollow ? layer.colour : "#000";
  target.lineWidth = layer.hollow ? Math.min(2, radius / 1.8) : 0.7;
  if (!layer.hollow) target.fill();
  if (layer.hollow || radius > 2) target.stroke();
}

// Calls `visit` with the screen position and the index of each of a layer's marks that is in view.
function eachInView(xy, visit) {
  const { scale } = view, { width, height } = size, left = toX(0), top = toY(0);
  for (let i = 0; i < xy.length; i += 2) {
    const x = xy[i] * scale + left, y = xy[i + 1] * scale + top;
    if (x >= 0 && x < width && y >= 0 && y < height) visit(x, y, i / 2);
  }
}

function drawMarks(layer) {
  const ordinary = layer.colour === map.colours.tree, room = map.room * view.scale;
  const radius = ordinary ? Math.min(4, room / 7) : Math.min(7, Math.max(room / 4, Math.min(2, room / 2)));
  let count = 0;
  eachInView(layer.xy, () => count++);
  if (count <= MOST_SHAPES) {
    eachInView(layer.xy, (x, y) => {
      pen.beginPath();
      trace(pen, layer.shape, x, y, Math.max(radius, 0.6));
      paint(pen, layer, radius);
    });
    return;
  }
  const { width, height } = canvas, { ratio } = size;
  const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
  const side = Math.max(1, Math.round(1.6 * radius * ratio)), rgb = parseInt(layer.colour.slice(1), 16);
  // Marks that are smaller than a pixel let the imagery show through.
  const alpha = Math.min(255, Math.max(90, 400 * radius * ratio));
  const colour = (alpha << 24) | ((rgb & 255) << 16) | (rgb & 0xff00) | (rgb >> 16);
  eachInView(layer.xy, (x, y) => {
    const left = Math.min(width - side, Math.max(0, x * ratio - side / 2)) | 0, top = (y * ratio - side / 2) | 0;
    for (let dy = 0; dy < side; dy++) for (let dx = 0; dx < side; dx++) pixels[(top + dy) * width + left + dx] = colour;
  });
  Object.assign(dots, { width, height }).getContext("2d").putImageData(image, 0, 0);
  pen.drawImage(dots, 0, 0, size.width, size.height);
}

// Each path's range in `xy`, and its bounds.
function extents(layer) {
  let start = 0;
  return (layer.extents ??= Array.from(layer.sizes, (count) => {
    const path = { start, end: (start += 2 * count), box: [Infinity, Infinity, -Infinity, -Infinity] };
    for (let i = path.start; i < path.end; i++) {
      path.box[i % 2] = Math.min(path.box[i % 2], layer.xy[i]);
      path.box[2 + (i % 2)] = Math.max(path.box[2 + (i % 2)], layer.xy[i]);
    }
    return path;
  }));
}

function drawPaths(layer) {
  pen.strokeStyle = layer.colour;
  pen.lineWidth = extents(layer).length > 2000 ? 0.7 : layer.width;
  for (const { start, end, box } of extents(layer)) {
    if (toX(box[2]) < 0 || toX(box[0]) > size.width || toY(box[3]) < 0 || toY(box[1]) > size.height) continue;
    pen.beginPath();
    for (let i = start; i < end; i += 2) pen.lineTo(toX(layer.xy[i]), toY(layer.xy[i + 1]));
    pen.stroke();
  }
}

function write(text, x, y) {
  Object.assign(pen, { font: "600 12px system-ui, sans-serif", textAlign: "center", lineJoin: "round" });
  Object.assign(pen, { lineWidth: 3, strokeStyle: "#000", fillStyle: "#fff" });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

function drawNames() {
  const shown = [];
  eachInView(map.labels, (x, y, block) => shown.push([map.names[block].slice(0, 30), x, y + 4]));
  if (shown.length < (size.width * size.height) / 5000) for (const label of shown) write(...label);
}

function drawScale() {
  const most = (130 / view.scale) * map.unit_m, power = 10 ** Math.floor(Math.log10(most));
  const metres = [5, 2, 1].map((step) => step * power).find((length) => length <= most);
  const width = (metres / map.unit_m) * view.scale, y = size.height - 14;
  pen.fillStyle = "#000";
  pen.fillRect(13, y - 1, width + 2, 6);
  pen.fillStyle = "#fff";
  pen.fillRect(14, y, width, 4);
  write(metres >= 1000 ? `${metres / 1000} km` : `${metres} m`, 14 + width / 2, y - 6);
  write("N ↑", size.width - 24, 22);
}

function draw() {
  pen.setTransform(size.ratio, 0, 0, size.ratio, 0, 0);
  pen.fillStyle = imagery?.on ? "#fff" : "#26332c";
  pen.fillRect(0, 0, size.width, size.height);
  for (const { image, corners: [x, y, rightX, rightY, belowX, belowY] } of imagery?.on ? map.pictures : []) {
    const { scale } = view;
    pen.save();
    pen.transform((rightX - x) * scale, (rightY - y) * scale, (belowX - x) * scale, (belowY - y) * scale, toX(x), toY(y));
    if (image.naturalWidth) pen.drawImage(image, 0, 0, 1, 1);
    pen.restore();
  }
  if (rows?.on) drawPaths(rows);
  for (const layer of map.layers) if (layer.on) drawMarks(layer);
  for (const layer of [blocks, audit]) if (layer.on) drawPaths(layer);
  if (blocks.on) drawNames();
  drawScale();
}

let waiting = false;
function redraw() {
  if (waiting) return;
  waiting = true;
  requestAnimationFrame(() => {
    waiting = false;
    draw();
  });
}

function resize() {
  Object.assign(size, { width: canvas.clientWidth, height: canvas.clientHeight, ratio: Math.min(2, devicePixelRatio) });
  Object.assign(canvas, { width: size.width * size.ratio, height: size.height * size.ratio });
}

function show([left, top, right, bottom]) {
  const margin = 4 * map.room;
  view.scale = 0.97 * Math.min(size.width / (right - left + margin), size.height / (bottom - top + margin));
  Object.assign(view, { x: (left + right) / 2, y: (top + bottom) / 2 });
  redraw();
}

function zoom(factor, x = size.width / 2, y = size.height / 2) {
  const scale = Math.min(view.scale * factor, 300 / map.room), shift = 1 / view.scale - 1 / scale;
  Object.assign(view, { x: view.x + (x - size.width / 2) * shift, y: view.y + (y - size.height / 2) * shift, scale });
  redraw();
}

function pan(dx, dy) {
  Object.assign(view, { x: view.x - dx / view.scale, y: view.y - dy / view.scale });
  redraw();
}

function describe(x, y) {
  let nearest = 10, text = "";
  for (const layer of map.room * view.scale > 6 ? map.layers.filter((each) => each.on) : []) {
    eachInView(layer.xy, (markX, markY, index) => {
      const distance = Math.hypot(markX - x, markY - y);
      if (distance > nearest) return;
      const details = Object.entries(layer.details ?? {}).filter(([, values]) => values[index]);
      nearest = distance;
      text = [layer.label, ...details.map(([name, values]) => `${name}: ${+values[index].toFixed(1)}`)].join("\n");
    });
  }
  Object.assign(byId("tip"), { hidden: !text, textContent: text });
  Object.assign(byId("tip").style, { left: `${Math.min(x + 14, size.width - 130)}px`, top: `${y + 14}px` });
}

const pointers = new Map();
canvas.onpointerdown = (event) => {
  pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
  describe(event.offsetX, event.offsetY);
};
canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
canvas.onpointerleave = (event) => {
  pointers.delete(event.pointerId);
  byId("tip").hidden = event.pointerType === "mouse" || byId("tip").hidden;
};
canvas.onpointermove = ({ pointerId, offsetX: x, offsetY: y }) => {
  const last = pointers.get(pointerId), other = [...pointers].find(([id]) => id !== pointerId)?.[1];
  if (!last) return describe(x, y);
  byId("tip").hidden = true;
  pointers.set(pointerId, [x, y]);
  if (!other) return pan(x - last[0], y - last[1]);
  const apart = (px, py) => Math.hypot(px - other[0], py - other[1]) || 1;
  zoom(apart(x, y) / apart(...last), ...other);
};
canvas.onwheel = (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.06 : 0.002)), event.offsetX, event.offsetY);
};
canvas.ondblclick = (event) => zoom(2, event.offsetX, event.offsetY);
canvas.onkeydown = (event) => {
  const step = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
  const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
  if (event.ctrlKey || event.metaKey || !(step || factor)) return;
  event.preventDefault();
  if (step) pan(...step);
  else zoom(factor);
};
byId("in").onclick = () => zoom(2);
byId("out").onclick = () => zoom(0.5);
byId("home").onclick = () => show(map.view);

for (const layer of [...map.layers, blocks, rows, audit, imagery].filter(Boolean)) {
  const label = byId("legend").appendChild(document.createElement("label"));
  const box = label.appendChild(Object.assign(document.createElement("input"), { type: "checkbox", checked: layer.on }));
  box.onchange = () => {
    layer.on = box.checked;
    redraw();
  };
  if (layer.shape) {
    const key = label.appendChild(Object.assign(document.createElement("canvas"), { width: 36, height: 36 })).getContext("2d");
    key.scale(2, 2);
    trace(key, layer.shape, 9, 9, 5);
    paint(key, layer, 5);
  }
  label.append(layer.label + (layer.count ? ` (${layer.count.toLocaleString("en")})` : ""));
}

const table = byId("blocks"), tableRows = [...table.tBodies[0].rows];
table.tBodies[0].onclick = (event) => {
  const block = tableRows.indexOf(event.target.closest("tr"));
  const boxes = extents(blocks).filter((_, path) => blocks.owner[path] === block).map(({ box }) => box);
  if (!boxes.length) return;
  show([Math.min, Math.min, Math.max, Math.max].map((pick, side) => pick(...boxes.map((box) => box[side]))));
  canvas.scrollIntoView({ behavior: "smooth", block: "center" });
};
table.tHead.onclick = ({ target }) => {
  const sign = target.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const words = new Intl.Collator("en", { numeric: true });
  const keyed = tableRows.map((row) => {
    const text = row.cells[target.cellIndex].textContent.trim();
    return { row, text, number: target.cellIndex ? parseFloat(text.replaceAll(",", "")) : NaN };
  });
  keyed.sort((a, b) => !a.text - !b.text || sign * (a.number - b.number || words.compare(a.text, b.text)));
  for (const heading of target.parentNode.cells) heading.removeAttribute("aria-sort");
  target.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  table.tBodies[0].replaceChildren();
  for (const { row } of keyed) table.tBodies[0].append(row);
};

for (const picture of map.pictures) picture.image = Object.assign(new Image(), { onload: draw, src: picture.src });
addEventListener("resize", () => {
  if (matchMedia("print").matches) return;
  resize();
  draw();
});
resize();
show(map.view);
draw();
