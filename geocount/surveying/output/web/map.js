// Drawing the map. Its data come from map_data.py; a box is [left, top, right, bottom] in the map's units.
const byId = (id) => document.getElementById(id);

async function unpack(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const map = await unpack(byId("features").textContent);
const imagery = JSON.parse(byId("imagery").textContent);
const canvas = byId("map"), pen = canvas.getContext("2d"), dots = document.createElement("canvas");

// With more marks than this in view, they are set as pixels, which is many times faster than drawing shapes.
const MOST_SHAPES = 5000;
const SCALE_BAR_PX = 130;
const CORNERS = {
  square: [[-1, -1], [1, -1], [1, 1], [-1, 1]],
  diamond: [[0, -1.5], [1.5, 0], [0, 1.5], [-1.5, 0]],
  triangle: [[0, -1.5], [1.35, 1], [-1.35, 1]],
};

// The map's centre in its own units, and CSS pixels to a unit.
const view = { x: 0, y: 0, scale: 1 };
// In CSS pixels, with the canvas's pixels to each.
const size = { width: 0, height: 0, ratio: 1 };
// The index of the block that was chosen in the table, and the mark whose details are up.
const chosen = { block: null, mark: null };
const toX = (x) => (x - view.x) * view.scale + size.width / 2;
const toY = (y) => (y - view.y) * view.scale + size.height / 2;

function boxAround(lines) {
  const box = [Infinity, Infinity, -Infinity, -Infinity];
  for (const line of lines) {
    for (let i = 0; i < line.length; i++) {
      box[i % 2] = Math.min(box[i % 2], line[i]);
      box[2 + (i % 2)] = Math.max(box[2 + (i % 2)], line[i]);
    }
  }
  return box;
}

function visibleBox() {
  const across = size.width / 2 / view.scale, down = size.height / 2 / view.scale;
  return [view.x - across, view.y - down, view.x + across, view.y + down];
}

const lineLayer = (label, shapes, colour, width, on) => ({ label, shapes, boxes: shapes.map(boxAround), colour, width, on });
const rows = lineLayer("Rows", map.rows, map.colours.tree, 1, false);
const blocks = lineLayer("Blocks", map.blocks, map.colours.block, 1.6, true);
const plots = lineLayer("Audit plots", map.plots, map.colours.audit, 2, false);
const backdrop = { label: "Imagery", on: Boolean(imagery) };
const marks = map.marks.flatMap((mark) => [mark, ...mark.parts]);
for (const mark of marks) mark.on = true;

// Calls `visit` with the place on the screen and the index of each point that is in view, or within `margin` of it.
function eachInView(xy, visit, margin = 0) {
  const { scale } = view, left = toX(0), top = toY(0), right = size.width + margin, bottom = size.height + margin;
  for (let i = 0; i < xy.length; i += 2) {
    const x = xy[i] * scale + left, y = xy[i + 1] * scale + top;
    if (x >= -margin && x < right && y >= -margin && y < bottom) visit(x, y, i / 2);
  }
}

// A tile is its address until it is first wanted.
function tileImage(tiles, key) {
  if (typeof tiles[key] === "string") tiles[key] = Object.assign(new Image(), { src: tiles[key] });
  return tiles[key];
}

function drawTiles(tiles, level) {
  const side = imagery.tile * 2 ** level, [cornerX, cornerY] = imagery.corner, [left, top, right, bottom] = visibleBox();
  // Whole pixels leave no hairline between tiles.
  const snap = (position) => Math.round(position * size.ratio) / size.ratio;
  const edgeX = (column) => snap(toX(cornerX + column * side)), edgeY = (row) => snap(toY(cornerY + row * side));
  for (let row = Math.floor((top - cornerY) / side); cornerY + row * side < bottom; row++) {
    for (let column = Math.floor((left - cornerX) / side); cornerX + column * side < right; column++) {
      const image = tileImage(tiles, `${column},${row}`), x = edgeX(column), y = edgeY(row);
      if (image?.naturalWidth) pen.drawImage(image, x, y, edgeX(column + 1) - x, edgeY(row + 1) - y);
      else if (image) image.onload = redraw;
    }
  }
}

function drawImagery() {
  const { levels } = imagery, finest = levels.findIndex((tiles) => Object.keys(tiles).length);
  const wanted = Math.max(0, Math.floor(-Math.log2(imagery.pixel * view.scale * size.ratio)));
  const level = Math.min(Math.max(wanted, finest), levels.length - 1);
  drawTiles(levels[level], level);
  // Zoomed out, the close-ups would be too many to decode, and too small to see.
  if (!finest || wanted > 0) return;
  const reach = imagery.close_up_reach * view.scale;
  pen.save();
  pen.beginPath();
  for (const mark of marks.filter((each) => each.visited)) {
    eachInView(mark.xy, (x, y) => pen.rect(x - reach, y - reach, 2 * reach, 2 * reach), reach);
  }
  pen.clip();
  drawTiles(imagery.close_ups, 0);
  pen.restore();
}

const colourOf = (mark) => (mark.ordinary && !backdrop.on ? map.colours.tree_on_paper : mark.colour);

function drawShape(target, mark, x, y, radius) {
  target.beginPath();
  if (mark.shape === "circle") target.arc(x, y, radius, 0, 2 * Math.PI);
  for (const [across, down] of CORNERS[mark.shape] ?? []) target.lineTo(x + across * radius, y + down * radius);
  target.closePath();
  target.fillStyle = colourOf(mark);
  target.strokeStyle = mark.hollow ? mark.colour : "#000";
  target.lineWidth = mark.hollow ? Math.min(2, radius / 1.8) : 0.7;
  if (!mark.hollow) target.fill();
  if (mark.hollow || radius > 2) target.stroke();
}

function drawPixels(mark, radius) {
  const { width, height } = canvas, { ratio } = size;
  const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
  const side = Math.max(1, Math.round(1.6 * radius * ratio)), rgb = parseInt(colourOf(mark).slice(1), 16);
  // Marks that are smaller than a pixel let the imagery show through.
  const alpha = Math.min(255, Math.max(90, 400 * radius * ratio));
  const abgr = (alpha << 24) | ((rgb & 255) << 16) | (rgb & 0xff00) | (rgb >> 16);
  eachInView(mark.xy, (x, y) => {
    const left = Math.min(width - side, Math.max(0, x * ratio - side / 2)) | 0, top = (y * ratio - side / 2) | 0;
    for (let row = top; row < top + side; row++) for (let i = 0; i < side; i++) pixels[row * width + left + i] = abgr;
  });
  Object.assign(dots, { width, height }).getContext("2d").putImageData(image, 0, 0);
  pen.drawImage(dots, 0, 0, size.width, size.height);
}

function drawMarks(mark) {
  const spacing = map.spacing * view.scale;
  // Ordinary trees stay small, so that the other marks stand out.
  const radius = mark.ordinary ? Math.min(3.5, spacing / 7) : Math.min(6, Math.max(spacing / 4, Math.min(2, spacing / 2)));
  let count = 0;
  eachInView(mark.xy, () => count++);
  if (count > MOST_SHAPES) drawPixels(mark, radius);
  else eachInView(mark.xy, (x, y) => drawShape(pen, mark, x, y, Math.max(radius, 0.6)));
}

// A dark edge keeps a line visible on white, and on any imagery.
function strokeShape(lines, colour, width) {
  pen.beginPath();
  for (const line of lines) {
    pen.moveTo(toX(line[0]), toY(line[1]));
    for (let i = 2; i < line.length; i += 2) pen.lineTo(toX(line[i]), toY(line[i + 1]));
  }
  Object.assign(pen, { strokeStyle: "#000", lineWidth: 1.6 * width }).stroke();
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
}

function drawLines(layer) {
  const [left, top, right, bottom] = visibleBox();
  layer.boxes.forEach((box, index) => {
    if (box[2] < left || box[0] > right || box[3] < top || box[1] > bottom) return;
    // Outlines thin out as their shapes shrink, or they would be all that shows.
    const across = Math.max(box[2] - box[0], box[3] - box[1]) * view.scale;
    strokeShape(layer.shapes[index], layer.colour, layer.width * Math.min(1, across / 100));
  });
}

function write(text, x, y) {
  Object.assign(pen, { textAlign: "center", lineWidth: 3, strokeStyle: "#000", fillStyle: "#fff" });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

// A name is shown once it fits well inside its block.
function drawNames() {
  map.block_middles.forEach(([middle], block) => {
    const [left, , right] = blocks.boxes[block], room = (right - left) * view.scale, name = map.block_names[block];
    if (room < 45) return;
    eachInView(middle ?? [], (x, y) => pen.measureText(name).width < room && write(name, x, y + 4));
  });
}

function drawScale() {
  const most = (SCALE_BAR_PX / view.scale) * map.unit_m, power = 10 ** Math.floor(Math.log10(most));
  const metres = [5, 2, 1].map((step) => step * power).find((length) => length <= most);
  const width = (metres / map.unit_m) * view.scale, y = size.height - 14;
  Object.assign(pen, { fillStyle: "#000" }).fillRect(13, y - 1, width + 2, 6);
  Object.assign(pen, { fillStyle: "#fff" }).fillRect(14, y, width, 4);
  write(metres >= 1000 ? `${metres / 1000} km` : `${metres} m`, 14 + width / 2, y - 6);
  if (map.north) write("N ↑", size.width - 24, 22);
}

function drawChosenMark({ mark, index }) {
  pen.beginPath();
  pen.arc(toX(mark.xy[2 * index]), toY(mark.xy[2 * index + 1]), 13, 0, 2 * Math.PI);
  Object.assign(pen, { strokeStyle: "#000", lineWidth: 3.5 }).stroke();
  Object.assign(pen, { strokeStyle: "#fff", lineWidth: 1.5 }).stroke();
}

function draw() {
  pen.setTransform(size.ratio, 0, 0, size.ratio, 0, 0);
  Object.assign(pen, { fillStyle: "#fff", font: "600 12px system-ui, sans-serif", lineJoin: "round" });
  pen.fillRect(0, 0, size.width, size.height);
  if (backdrop.on) drawImagery();
  for (const layer of [rows, blocks, plots]) if (layer.on) drawLines(layer);
  if (chosen.block !== null) strokeShape(blocks.shapes[chosen.block], blocks.colour, 3.5);
  for (const mark of marks) if (mark.on) drawMarks(mark);
  if (blocks.on) drawNames();
  if (chosen.mark) drawChosenMark(chosen.mark);
  drawScale();
  // For whatever drives the page: the ground in view, in metres east and south of the site's corner.
  canvas.dataset.view = visibleBox().map((edge) => (edge * map.unit_m).toFixed(2));
}

let frameRequest = null;
function redraw() {
  frameRequest ??= requestAnimationFrame(() => {
    frameRequest = null;
    draw();
  });
}

// Printing cannot wait for a tile, so all but the close-ups are loaded now.
for (const tiles of imagery?.levels ?? []) for (const key in tiles) tileImage(tiles, key);
