// The large picture: drawing the marks on it, and turning the pointer's moves into gestures and brush strokes.
"use strict";

const SHORTEST_DRAG = 6; // In pixels of the screen. Anything less is a click.

let tool = "select";
let drag = null;
let pointer = null;

const layerOf = (name, mask, more) => ({ mask, colour: colours.get(name) ?? [128, 128, 128], tint: overview.tint, ...more });
const brushRadius = () => ($("size").value * Math.max($("easel").clientWidth, $("easel").clientHeight)) / overview.mapSize;

function drawMasks() {
  const names = [...picture.parts.keys()].sort((a, b) => (a === active) - (b === active));
  const layers = names.map((name) => {
    const painting = drag?.stroke && name === active;
    const striped = isSuggested(name) && !painting;
    const mask = painting ? stroked(name, drag.stroke, drag.adds).mask : startOf(name).mask;
    return layerOf(name, mask, { striped, tint: name === active ? 1.2 * overview.tint : 0.7 * overview.tint });
  });
  overlay($("masks"), overview.mapSize, layers.filter((layer) => layer.mask), 1);
}

// Points, boxes, the clicks behind the active part's mask, and what the pointer is doing.
function drawGuides() {
  if (!picture) return;
  const { clientWidth: width, clientHeight: height } = $("easel");
  Object.assign($("guides"), { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = $("guides").getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const trace = (colour, path, filled) => {
    pen.beginPath();
    path();
    for (const [strokeStyle, lineWidth] of [["white", 4], [colour, 2]]) Object.assign(pen, { strokeStyle, lineWidth }).stroke();
    if (filled) Object.assign(pen, { fillStyle: colour }).fill();
  };
  const disc = ([x, y], radius) => () => pen.arc(x * width, y * height, radius, 0, 2 * Math.PI);
  const box = ([x, y], [u, v]) => () => pen.rect(x * width, y * height, (u - x) * width, (v - y) * height);
  for (const [name, part] of $("overlays").checked ? picture.parts : []) {
    const colour = `rgb(${colours.get(name)})`;
    for (const at of part.points) trace(colour, disc(at, 6), true);
    for (const corners of part.boxes) trace(colour, box(...corners));
    for (const { at, corner, adds } of name === active ? part.gestures : []) {
      if (!corner) trace(adds === false ? "black" : colour, disc(at, 3), true);
    }
  }
  if (tool !== "select" && pointer) trace("black", disc(pointer, brushRadius()));
  if (tool === "select" && drag?.adds) trace(`rgb(${colours.get(active)})`, box(drag.at, pointer));
}

function placeOf(event) {
  const { left, top, width, height } = $("easel").getBoundingClientRect();
  return [(event.clientX - left) / width, (event.clientY - top) / height].map((value) => Math.min(Math.max(value, 0), 1));
}

// Adds the brush's path between two places to the stroke. The brush is round on the screen, not in the square mask.
function paint(from, to) {
  const side = overview.mapSize;
  const [rx, ry] = [$("easel").clientWidth, $("easel").clientHeight].map((length) => (side * brushRadius()) / length);
  const steps = Math.ceil(side * Math.hypot(to[0] - from[0], to[1] - from[1])) + 1;
  for (let step = 1; step <= steps; step++) {
    const [cx, cy] = from.map((value, axis) => side * (value + ((to[axis] - value) * step) / steps));
    for (let y = Math.max(0, Math.floor(cy - ry)); y < Math.min(side, cy + ry); y++) {
      for (let x = Math.max(0, Math.floor(cx - rx)); x < Math.min(side, cx + rx); x++) {
        if (Math.hypot((x + 0.5 - cx) / rx, (y + 0.5 - cy) / ry) <= 1) drag.stroke[y * side + x] = 1;
      }
    }
  }
  drawMasks();
}

$("easel").oncontextmenu = (event) => event.preventDefault();
$("easel").onpointerdown = (event) => {
  if (active === null) return setTimeout(() => $("new-part").focus());
  if (event.button === 1) return;
  $("easel").setPointerCapture(event.pointerId);
  pointer = placeOf(event);
  const adds = tool !== "eraser" && event.button === 0 && !event.shiftKey && !event.ctrlKey;
  drag = { at: pointer, adds, stroke: tool === "select" ? null : new Uint8Array(overview.mapSize ** 2) };
  if (drag.stroke) paint(pointer, pointer);
};
$("easel").onpointermove = (event) => {
  const before = pointer;
  pointer = placeOf(event);
  if (drag?.stroke) paint(before, pointer);
  drawGuides();
};
$("easel").onpointerup = () => {
  if (!drag) return;
  const { at, adds, stroke } = drag;
  const shown = picture;
  const lengths = [$("easel").clientWidth, $("easel").clientHeight];
  const isBox = adds && lengths.every((length, axis) => Math.abs(pointer[axis] - at[axis]) * length >= SHORTEST_DRAG);
  const gesture = { at, adds, corner: isBox ? pointer : null };
  drag = null;
  // A gesture that was made while the next picture loaded is not meant for that one.
  inTurn(() => picture === shown && (stroke ? change([[active, stroked(active, stroke, adds)]]) : applyGesture(active, gesture)));
};
$("easel").onpointercancel = $("easel").onpointerleave = () => {
  drag = pointer = null;
  if (picture) showPicture();
};
new ResizeObserver(drawGuides).observe($("easel"));
