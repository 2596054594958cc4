// The open picture's marks, and every way to change them. A part is never altered, only replaced, which makes undo simple.
//
// A part has what is saved (mask, points, boxes, absent, models), and the `gestures` that made its mask from `base`.
// It is `rough` while its points and boxes wait for the segmenter.
"use strict";

const SAM = "SAM 2.1 tiny";
const MATCHER = "the matcher";
const BLANK = { mask: null, base: null, gestures: [], points: [], boxes: [], absent: false, models: [], rough: false };

const visited = new Map();
let picture = null;
let suggestions = new Map(); // By part, the matcher's mask, or null where it finds none.
let active = null;

const isDrawn = (part) => Boolean(part.mask || part.points.length || part.boxes.length);
const isDecided = (part) => part.absent || isDrawn(part);
const isSuggested = (name) => suggestions.has(name) && !isDecided(picture.parts.get(name));
const flattened = (part, mask) => ({ ...part, mask, base: mask, gestures: [], absent: false });
const accepted = (name) =>
  suggestions.get(name) ? flattened({ ...BLANK, models: [MATCHER] }, suggestions.get(name)) : { ...BLANK, absent: true };

// What a correction starts from: the marks, or else the suggestion.
const startOf = (name) => (isSuggested(name) && suggestions.get(name) ? accepted(name) : picture.parts.get(name));

// A picture that has not changed since the last visit keeps its history.
async function readPicture(key) {
  const found = await ask("marks", { key });
  const parts = new Map(
    found.parts.map(({ name, mask, ...part }) => [name, { ...flattened(BLANK, unpacked(mask)), ...part }]),
  );
  const known = visited.get(key);
  const same = known?.revision === found.revision && `${[...known.parts.keys()]}` === `${[...parts.keys()]}`;
  if (!same) visited.set(key, { ...found, parts, past: [], future: [] });
  return visited.get(key);
}

// Shows and saves some parts, and returns what they replaced. The page never shows a mark that the server refused.
async function save(changes) {
  const before = new Map([...changes.keys()].map((name) => [name, picture.parts.get(name)]));
  const show = (parts) => {
    for (const [name, part] of parts) picture.parts.set(name, part);
    showPicture();
  };
  const parts = [...changes].map(([name, { mask, points, boxes, absent, models }]) => ({
    name, mask: packed(mask), points, boxes, absent, models,
  }));
  $("saved").textContent = "Saving…";
  show(changes);
  try {
    picture.revision = (await ask("marks", { key: picture.key }, { revision: picture.revision, parts })).revision;
  } catch (error) {
    $("saved").textContent = "The last change was not saved";
    show(before);
    if (error.status) await openPicture(picture.key);
    throw error;
  }
  $("saved").textContent = "All changes saved";
  $("problem").hidden = true;
  await readOverview();
  return before;
}

async function change(changes) {
  if (!changes.length) return;
  picture.past.push(await save(new Map(changes)));
  picture.future = [];
  showPicture();
}

async function travel(from, to) {
  if (!from.length) return;
  to.push(await save(from.at(-1)));
  [active] = from.pop().keys();
  showPicture();
}

// The part after some more gestures, with its points and boxes made into outlines. Null if the segmenter is not ready.
async function outlined(part, ...more) {
  const earlier = [...part.boxes.map(([at, corner]) => ({ at, corner })), ...part.points.map((at) => ({ at }))];
  const gestures = [...part.gestures, ...earlier, ...more];
  const { ready, mask } = await ask("outline", { key: picture.key }, { base: packed(part.base), gestures });
  return ready ? { ...BLANK, base: part.base, gestures, mask: unpacked(mask), models: [...new Set([...part.models, SAM])] } : null;
}

function withoutSegmenter(part, { at, corner, adds }) {
  if (corner) return { ...part, boxes: [...part.boxes, [at, corner]], absent: false, rough: true };
  if (adds) return { ...part, points: [...part.points, at], absent: false, rough: true };
  const points = part.points.filter(([x, y]) => Math.hypot(x - at[0], y - at[1]) > 0.03);
  const boxes = part.boxes.filter(([one, other]) => at.some((value, axis) => (value - one[axis]) * (value - other[axis]) > 0));
  if (points.length + boxes.length < part.points.length + part.boxes.length) return { ...part, points, boxes };
  throw new Error("Without the segmenter, a right-click removes only a point or a box. Use the eraser on an outline.");
}

// An adding gesture replaces a suggestion, and a removing one corrects it.
async function applyGesture(name, gesture) {
  const part = gesture.adds ? picture.parts.get(name) : startOf(name);
  if (!gesture.adds && !isDrawn(part)) return;
  await change([[name, (await outlined(part, gesture)) ?? withoutSegmenter(part, gesture)]]);
}

// `stroke` is the mask of the cells that the brush passed over.
function stroked(name, stroke, adds) {
  const part = startOf(name);
  const mask = stroke.map((on, at) => (on ? adds : (part.mask?.[at] ?? 0)));
  return { ...flattened(part, mask.includes(1) ? mask : null), absent: part.absent && !adds };
}

// Once the segmenter is ready, the clicks that came before it become outlines too.
async function outlineRoughParts() {
  for (const [name, part] of picture?.parts ?? []) {
    const better = part.rough && (await outlined(part));
    if (better) await save(new Map([[name, better.mask ? better : { ...part, rough: false }]]));
  }
}
