// The gallery. Only the rows in view are in the document, and a block of pictures is parsed when first needed.
// gallery.py describes the data. Names reach the document only as text nodes.
"use strict";

const CARD_WIDTH = 190;
const LINE_HEIGHT = 18;
const TALLEST = 8e6; // Browsers cap an element's height; a longer list scrolls proportionally.
const CACHED_BLOCKS = 200;
const STATES = ["unknown", "hidden", "visible"];

const $ = (id) => document.getElementById(id);
const index = JSON.parse($("index").textContent);
const items = index.items.map(([key, domain, label, states, values, score, about], number) => ({
  number, key, domain, label, states, values, score, about, ...index.classes[label],
}));
const exemplars = items.slice(0, index.exemplars);
const images = items.slice(index.exemplars);
const blocks = new Map();
let shown = [];
let cards = new Map();
let concept = null;
let lines = 0;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// An item's [picture, masks], or null while that part of the file is still being read.
function payload(item) {
  const number = Math.floor(item.number / index.blockSize);
  if (!blocks.has(number)) {
    const node = $(`block-${number}`);
    if (!node?.nextSibling) return null;
    if (blocks.size >= CACHED_BLOCKS) blocks.delete(blocks.keys().next().value);
    blocks.set(number, JSON.parse(node.textContent));
  }
  return blocks.get(number)[item.number % index.blockSize];
}

async function inflate(base64) {
  const packed = new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]);
  const stream = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// Each map is a tint with a solid edge.
function overlay(canvas, bits, item, positions) {
  const side = index.mapSize;
  const pixels = new ImageData(side, side);
  for (const position of positions) {
    if (STATES[item.states[position]] !== "visible") continue;
    const start = (position * side * side) / 8;
    const on = (x, y) =>
      x >= 0 && y >= 0 && x < side && y < side && bits[start + ((y * side + x) >> 3)] & (128 >> (x & 7));
    const colour = index.colours[position];
    for (let y = 0; y < side; y++) {
      for (let x = 0; x < side; x++) {
        if (!on(x, y)) continue;
        const at = 4 * (y * side + x);
        const inside = on(x - 2, y) && on(x + 2, y) && on(x, y - 2) && on(x, y + 2);
        if (inside && pixels.data[at + 3] === 255) continue; // Keep the edge of a part underneath.
        pixels.data.set(colour, at);
        pixels.data[at + 3] = inside ? index.tint : 255;
      }
    }
  }
  canvas.width = canvas.height = side;
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

async function fill(frame, item, positions) {
  let data;
  while (!(data = payload(item))) {
    if (document.readyState !== "loading") return frame.append("This file is cut short.");
    await new Promise((resume) => setTimeout(resume, 100));
    if (!frame.isConnected) return;
  }
  const [picture, masks] = data;
  const image = Object.assign(new Image(), { src: `data:image/webp;base64,${picture}`, alt: item.key });
  const [bits] = await Promise.all([inflate(masks), image.decode()]);
  if (!frame.isConnected) return;
  const canvas = element("canvas", "");
  overlay(canvas, bits, item, positions);
  const holder = element("div", "picture", image, canvas);
  const longest = Math.max(image.naturalWidth, image.naturalHeight);
  holder.style.width = `${(100 * image.naturalWidth) / longest}%`;
  holder.style.height = `${(100 * image.naturalHeight) / longest}%`;
  frame.append(holder);
}

function frameOf(item, positions) {
  const frame = element("div", positions.length ? "frame faded" : "frame");
  fill(frame, item, positions);
  return frame;
}

function partOf(item, position) {
  const state = STATES[item.states[position]];
  const value = item.values[position];
  const words = item.about
    ? (value ?? (state === "hidden" ? "marked as not visible" : "not marked"))
    : state === "unknown"
      ? "not annotated"
      : (state === "hidden" ? "not visible " : "") + value.toFixed(2);
  const name = element("span", "name", item.concepts[position]);
  const row = element("div", `part ${state}`, element("span", "swatch"), name, element("span", "value", words));
  row.style.setProperty("--colour", `rgb(${index.colours[position]})`);
  return row;
}

const positionsOf = (item) => (concept === null ? [...item.concepts.keys()] : [item.concepts.indexOf(concept)]);
const placeOf = (item) => [item.name, index.domains[item.domain], item.about].filter(Boolean).join(" · ");

function openDetail(item) {
  const all = [...item.concepts.keys()];
  const dialog = $("detail");
  dialog.querySelector("h2").textContent = item.key;
  dialog.querySelector("p").textContent = placeOf(item);
  dialog.querySelector(".panels").replaceChildren(
    element("div", "", frameOf(item, [])),
    ...all.map((position) => element("div", "", frameOf(item, [position]), partOf(item, position))),
  );
  dialog.showModal();
}

function cardOf(item) {
  const positions = positionsOf(item);
  const card = element(
    "button",
    "card",
    frameOf(item, positions),
    element("div", "key", item.key.split("/").at(-1)),
    element("div", "place", placeOf(item)),
    ...positions.map((position) => partOf(item, position)),
  );
  card.title = item.key;
  card.onclick = () => openDetail(item);
  return card;
}

function render() {
  const grid = $("grid");
  const width = $("spacer").clientWidth;
  const view = $("scroller").clientHeight;
  const columns = Math.max(1, Math.floor(width / CARD_WIDTH));
  const rowHeight = Math.ceil(width / columns) + (lines + 2) * LINE_HEIGHT + 10;
  const full = Math.ceil(shown.length / columns) * rowHeight;
  $("spacer").style.height = `${Math.min(full, TALLEST)}px`;
  const scrolled = $("scroller").scrollTop;
  const top = full > TALLEST ? (scrolled * (full - view)) / (TALLEST - view) : scrolled;
  const first = Math.max(0, Math.floor(top / rowHeight) - 1);
  const near = shown.slice(first * columns, (Math.ceil((top + view) / rowHeight) + 1) * columns);
  const next = new Map(near.map((item) => [item, cards.get(item) ?? cardOf(item)]));
  // Cards that stay are left in place, so that the keyboard focus stays too.
  for (const [item, card] of cards) if (!next.has(item)) card.remove();
  [...next.values()].forEach((card, at) => card.isConnected || grid.insertBefore(card, grid.children[at] ?? null));
  cards = next;
  grid.style.gridTemplateColumns = `repeat(${columns}, 1fr)`;
  grid.style.gridAutoRows = `${rowHeight}px`;
  grid.style.top = `${first * rowHeight - top + scrolled}px`;
}

function offer(select, names) {
  const before = select.selectedIndex > 0 ? select.value : null;
  select.replaceChildren(new Option("All", ""), ...names.map((name) => new Option(name, name)));
  select.selectedIndex = names.indexOf(before) + 1;
}

function offerConcepts() {
  const label = $("label").selectedIndex - 1;
  const names = label < 0 ? index.classes.flatMap((each) => each.concepts).sort() : index.classes[label].concepts;
  offer($("concept"), [...new Set(names)]);
}

function filter() {
  const folded = (text) => text.normalize().toLowerCase();
  const domain = $("domain").selectedIndex - 1;
  const label = $("label").selectedIndex - 1;
  const state = STATES.indexOf($("state").value);
  const search = folded($("search").value.trim());
  const all = $("images").checked ? images : exemplars;
  concept = $("concept").value || null;
  shown = all.filter(
    (item) =>
      (domain < 0 || item.domain === domain || item.domain === null) &&
      (label < 0 || item.label === label) &&
      (concept === null || item.concepts.includes(concept)) &&
      (state < 0 || positionsOf(item).some((position) => item.states[position] === state)) &&
      (!search || folded(item.key).includes(search)),
  );
  $("order").disabled = all === exemplars;
  if (all === images && $("order").value === "key") {
    shown.sort((a, b) => (a.key < b.key ? -1 : 1));
  } else if (all === images) {
    const sign = $("order").value === "least" ? 1 : -1;
    for (const item of shown) {
      const score = concept === null ? item.score : item.values[item.concepts.indexOf(concept)];
      item.rank = score === null ? 2 : sign * score; // What has no confidence comes last either way.
    }
    shown.sort((a, b) => a.rank - b.rank);
  }
  lines = concept === null ? shown.reduce((most, item) => Math.max(most, item.concepts.length), 0) : 1;
  $("count").textContent = `${shown.length.toLocaleString("en")} of ${all.length.toLocaleString("en")}`;
  $("empty").hidden = shown.length > 0;
  cards.clear();
  $("grid").replaceChildren();
  $("scroller").scrollTop = 0;
  render();
}

document.body.style.setProperty("--saturation", index.saturation);
offer($("domain"), index.domains);
offer($("label"), index.classes.map((each) => each.name));
offerConcepts();
$("images").disabled = !images.length;
$("exemplars").checked = !images.length;
$("label").addEventListener("input", offerConcepts);
for (const id of ["images", "exemplars", "domain", "label", "concept", "state", "order", "search"]) {
  $(id).autocomplete = "off";
  $(id).addEventListener("input", filter);
}
$("scroller").addEventListener("scroll", render);
new ResizeObserver(render).observe($("scroller"));
$("detail").onclick = (event) => event.target.closest(".frame") && $("detail").close();
addEventListener("keydown", (event) => {
  const typing = event.target.matches("select, [type=search]") || event.ctrlKey || event.metaKey;
  if (event.key.toLowerCase() === "o" && !typing) $("overlays").checked = !$("overlays").checked;
});
addEventListener("DOMContentLoaded", () => $("loading").remove());
filter();
