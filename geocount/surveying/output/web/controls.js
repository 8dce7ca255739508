// Moving the map and picking its marks, by mouse, finger or keyboard; its legend; and printing it.

// A finger wobbles by a few pixels as it taps, and hides what it aims at.
const TAP_SLACK_PX = 8, PICK_REACH_PX = { mouse: 12, touch: 24 };
// Zooming stops where the imagery turns to blur, or without imagery where a few trees fill the map.
const LARGEST_PIXEL_PX = 5, LARGEST_SPACING_PX = 160;
const VISITING_SPACING_PX = 70, KEY_STEP_PX = 80, HINT_MS = 1500;
// The printable width of A4, the range of heights that suit it, and about 300 dots to an inch.
const PAPER = { width: 688, leastHeight: 400, mostHeight: 820, ratio: 3 };

const tip = byId("tip");
const everything = boxAround([map.view, ...marks.map((mark) => mark.xy), ...map.blocks.flat()]);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const scaleToFit = ([left, top, right, bottom]) => Math.min(size.width / (right - left), size.height / (bottom - top));
// The box that the map was last fitted to, until someone moves it.
let fitted = map.view;

function limitedScale(scale) {
  const sharp = imagery ? LARGEST_PIXEL_PX / imagery.pixel : Infinity;
  const largest = Math.max(Math.min(sharp, LARGEST_SPACING_PX / map.spacing), scaleToFit(map.view));
  return clamp(scale, scaleToFit(everything) / 2, largest);
}

function moveTo(x, y, scale) {
  const [left, top, right, bottom] = everything;
  Object.assign(view, { x: clamp(x, left, right), y: clamp(y, top, bottom), scale: limitedScale(scale) });
  fitted = null;
  describe(null);
  redraw();
}

function show(box) {
  moveTo((box[0] + box[2]) / 2, (box[1] + box[3]) / 2, scaleToFit(box));
  fitted = box;
}

const pan = (across, down) => moveTo(view.x - across / view.scale, view.y - down / view.scale, view.scale);

function zoom(factor, x = size.width / 2, y = size.height / 2) {
  const scale = limitedScale(view.scale * factor), shift = 1 / view.scale - 1 / scale;
  moveTo(view.x + (x - size.width / 2) * shift, view.y + (y - size.height / 2) * shift, scale);
}

function markNear(x, y, reach) {
  let nearest = null, least = Infinity;
  for (const mark of marks.filter((each) => each.on)) {
    eachInView(mark.xy, (markX, markY, index) => {
      const distance = Math.hypot(markX - x, markY - y);
      // Among trees, a gap is what was aimed at. A lost tree lies on its gap and comes later, so it wins a near tie.
      const rank = mark.visited ? distance / 3 : distance + 1;
      const slack = nearest?.mark === mark ? 0 : 1;
      if (distance <= reach && rank < least + slack) [nearest, least] = [{ mark, index }, rank];
    });
  }
  return nearest;
}

function describe(picked) {
  if (picked?.mark === chosen.mark?.mark && picked?.index === chosen.mark?.index) return;
  chosen.mark = picked;
  redraw();
  tip.textContent = "";
  if (!picked) return;
  const { mark, index } = picked, x = toX(mark.xy[2 * index]), y = toY(mark.xy[2 * index + 1]);
  const details = Object.entries(mark.details).filter(([, values]) => values[index] !== null);
  tip.textContent = [mark.name, ...details.map(([name, values]) => `${name}: ${values[index]}`)].join("\n");
  // Clear of the trees around the mark, where there is room.
  const clear = clamp(map.spacing * view.scale, 18, 90), above = y - clear - tip.offsetHeight;
  tip.style.left = `${clamp(x - tip.offsetWidth / 2, 0, size.width - tip.offsetWidth)}px`;
  tip.style.top = `${above >= 0 ? above : y + clear}px`;
}

let visit = -1;
function visitNext(step) {
  const stops = marks.filter((mark) => mark.visited && mark.on);
  const count = stops.reduce((sum, mark) => sum + mark.xy.length / 2, 0);
  if (!count) return;
  canvas.scrollIntoView({ block: "nearest" });
  let index = (visit = (Math.max(visit + step, -1) + count) % count);
  for (const mark of stops) {
    if (index < mark.xy.length / 2) {
      moveTo(mark.xy[2 * index], mark.xy[2 * index + 1], Math.max(view.scale, VISITING_SPACING_PX / map.spacing));
      return describe({ mark, index });
    }
    index -= mark.xy.length / 2;
  }
}

let hintTimer;
function hint(text) {
  Object.assign(byId("hint"), { textContent: text, hidden: false });
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => (byId("hint").hidden = true), HINT_MS);
}

// Where each pointer that is down was last seen, and whether they have done more than tap.
const pointers = new Map();
let dragging = false;
const pickAt = (event) => describe(markNear(event.offsetX, event.offsetY, PICK_REACH_PX[event.pointerType] ?? 12));

canvas.onpointerdown = (event) => {
  if (event.button) return;
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
  dragging = pointers.size > 1;
};
canvas.onpointermove = (event) => {
  const { pointerId, offsetX: x, offsetY: y } = event, last = pointers.get(pointerId);
  if (!last) return pickAt(event);
  dragging ||= Math.hypot(x - last[0], y - last[1]) > TAP_SLACK_PX;
  if (!dragging) return;
  pointers.set(pointerId, [x, y]);
  const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
  if (other) {
    const apart = ([fromX, fromY]) => Math.hypot(fromX - other[0], fromY - other[1]) || 1;
    pan((x - last[0]) / 2, (y - last[1]) / 2);
    zoom(apart([x, y]) / apart(last), (x + other[0]) / 2, (y + other[1]) / 2);
  } else if (event.pointerType !== "touch") {
    pan(x - last[0], y - last[1]);
  }
};
canvas.onpointerup = (event) => pointers.delete(event.pointerId) && !dragging && pickAt(event);
canvas.onpointercancel = (event) => {
  pointers.delete(event.pointerId);
  describe(null);
  hint("Use two fingers to move the map");
};
canvas.onpointerleave = (event) => event.pointerType === "mouse" && describe(null);
canvas.addEventListener("touchmove", (event) => event.touches.length > 1 && event.preventDefault(), { passive: false });
canvas.ondblclick = (event) => zoom(2, event.offsetX, event.offsetY);
canvas.onwheel = (event) => {
  // A pinch on a touchpad arrives as Ctrl and the wheel, too.
  if (!event.ctrlKey && !event.metaKey) return hint("Hold Ctrl and scroll to zoom the map");
  event.preventDefault();
  zoom(Math.exp(clamp(-event.deltaY * (event.deltaMode ? 0.2 : 0.01), -0.4, 0.4)), event.offsetX, event.offsetY);
};

const KEYS = {
  arrowleft: () => pan(KEY_STEP_PX, 0),
  arrowright: () => pan(-KEY_STEP_PX, 0),
  arrowup: () => pan(0, KEY_STEP_PX),
  arrowdown: () => pan(0, -KEY_STEP_PX),
  "+": () => zoom(2),
  "=": () => zoom(2),
  "-": () => zoom(0.5),
  enter: () => describe(markNear(size.width / 2, size.height / 2, Math.max(PICK_REACH_PX.touch, map.spacing * view.scale))),
  escape: () => describe(null),
  n: () => visitNext(1),
  p: () => visitNext(-1),
};
canvas.onkeydown = (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};
byId("in").onclick = KEYS["+"];
byId("out").onclick = KEYS["-"];
byId("home").onclick = () => show(map.view);
byId("next").onclick = KEYS.n;
byId("previous").onclick = KEYS.p;
byId("tour").hidden = !marks.some((mark) => mark.visited);

const element = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);

function legendEntry(layer) {
  const label = element("label");
  layer.checkbox = label.appendChild(element("input", { type: "checkbox", checked: layer.on }));
  if (layer.shape) layer.swatch = label.appendChild(element("canvas", { width: 36, height: 36 })).getContext("2d");
  label.append(layer.label + (layer.count ? ` (${layer.count.toLocaleString("en")})` : ""));
  layer.checkbox.onchange = () => {
    for (const each of [layer, ...(layer.parts ?? [])]) each.on = each.checkbox.checked = layer.checkbox.checked;
    describe(null);
    drawSwatches();
    redraw();
  };
  return label;
}

function drawSwatches() {
  for (const mark of marks) {
    mark.swatch.setTransform(2, 0, 0, 2, 0, 0);
    mark.swatch.clearRect(0, 0, 18, 18);
    drawShape(mark.swatch, mark, 9, 9, 5);
  }
}

for (const layer of [...map.marks, ...[blocks, rows, plots].filter((each) => each.shapes.length), ...(imagery ? [backdrop] : [])]) {
  const group = byId("legend").appendChild(element("div"));
  group.append(legendEntry(layer));
  if (layer.parts?.length) group.append("of which", ...layer.parts.map(legendEntry));
}
drawSwatches();

function resize(width, height, ratio, box) {
  Object.assign(size, { width, height, ratio });
  Object.assign(canvas, { width: width * ratio, height: height * ratio });
  if (box) show(box);
  draw();
}

// While the page is being printed: what the screen showed.
let onScreen = null;

new ResizeObserver(() => {
  const { clientWidth: width, clientHeight: height } = canvas;
  // A page that is hidden, as in a mail program's preview, has no size to draw at.
  if (!onScreen && width && height) resize(width, height, Math.min(2, devicePixelRatio), fitted);
}).observe(canvas);
addEventListener("beforeprint", () => {
  const box = fitted ?? visibleBox(), height = (PAPER.width * (box[3] - box[1])) / (box[2] - box[0]);
  onScreen ??= { view: { ...view }, size: { ...size }, fitted };
  resize(PAPER.width, Math.round(clamp(height, PAPER.leastHeight, PAPER.mostHeight)), PAPER.ratio, box);
});
addEventListener("afterprint", () => {
  if (!onScreen) return;
  Object.assign(view, onScreen.view);
  resize(onScreen.size.width, onScreen.size.height, onScreen.size.ratio, (fitted = onScreen.fitted));
  onScreen = null;
});
