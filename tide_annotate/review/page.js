// The gallery. Only the rows in view are in the document, and a block of pictures is parsed when first needed.
// gallery.py describes the data.

const CARD_WIDTH = 190;
const LINE_HEIGHT = 18;
const TALLEST = 8e6; // Browsers cap an element's height; a longer list scrolls proportionally.
const CACHED_BLOCKS = 200;
const STATES = ["unknown", "hidden", "visible"];
const SHARED = ["domain", "label", "concept"];
const OWN = ["state", "search"]; // Each view keeps its own, since one that suits the images may empty the exemplars.
const MOST_IN_LEGEND = 20;

const index = JSON.parse($("index").textContent);
const colours = new Map(index.colours);
const items = index.items.map(([key, domain, label, states, values, score, about], number) => ({
  number, key, domain, label, states, values, score, about, ...index.classes[label],
}));
const exemplars = items.slice(0, index.exemplars);
const images = items.slice(index.exemplars);
const markedKeys = new Set(exemplars.filter((each) => each.domain !== null).map((each) => each.key));
const servedByMark = location.protocol === "http:" && location.pathname.endsWith("/built-gallery");
const blocks = new Map();
const setAside = new Map();
let shown = [];
let cards = new Map();
let concept = null;
let lines = 0;
let opened = null;

const viewName = () => ($("images").checked ? "images" : "exemplars");
const isMarked = (item) => !item.about && markedKeys.has(item.key);
const scoreOf = (item) => (concept === null ? item.score : item.values[item.concepts.indexOf(concept)]);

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
  const stream = new Blob([bytesOf(base64)]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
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
  const length = index.mapSize ** 2 / 8;
  const layers = positions.filter((position) => STATES[item.states[position]] === "visible").map((position) => ({
    mask: unpack(bits.subarray(position * length, (position + 1) * length)),
    colour: colours.get(item.concepts[position]),
    tint: index.tint,
  }));
  const edge = frame.clientWidth > 2 * index.mapSize ? 1 : 2;
  frame.append(pictureOf(image, overlay(element("canvas", ""), index.mapSize, layers, edge)));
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
  return partRow(item.concepts[position], colours.get(item.concepts[position]), state, words);
}

const positionsOf = (item) => (concept === null ? [...item.concepts.keys()] : [item.concepts.indexOf(concept)]);
const placeOf = (item) => [item.name, index.domains[item.domain], item.about].filter(Boolean).join(" · ");

// Whether the maps of a domain can come from an exemplar.
function serves(exemplar, domain) {
  const borrowed = index.borrowed.find(([where, label]) => where === domain && label === exemplar.label)?.[2] ?? [];
  const lent = borrowed.some((name) => STATES[exemplar.states[exemplar.concepts.indexOf(name)]] === "visible");
  return exemplar.domain === null || exemplar.domain === domain || lent;
}

function guideOf(exemplar) {
  const link = element("a", "card", frameOf(exemplar, [...exemplar.concepts.keys()]));
  link.href = `#${new URLSearchParams({ view: "exemplars", label: exemplar.name, open: exemplar.key })}`;
  link.title = exemplar.key;
  return link;
}

function openDetail(item) {
  opened = item;
  if (!item) return $("detail").close();
  const at = shown.indexOf(item);
  $("detail").querySelector("h2").textContent = item.key;
  $("position").textContent = `${counted(at + 1)} of ${counted(shown.length)}`;
  $("previous").disabled = at === 0;
  $("next").disabled = at === shown.length - 1;
  $("about").textContent = placeOf(item) + (isMarked(item) ? " · an exemplar: its marks are its maps" : "");
  $("large").replaceChildren(frameOf(item, positionsOf(item)));
  $("detail").querySelector(".panels").replaceChildren(
    ...item.concepts.map((_, position) => element("div", "", frameOf(item, [position]), partOf(item, position))),
  );
  const related = (each) => each.label === item.label || (item.family && each.family === item.family);
  const guides = item.about ? [] : exemplars.filter((each) => related(each) && serves(each, item.domain));
  $("guides").replaceChildren(...guides.map(guideOf));
  $("sources").hidden = !guides.length;

  const heldOut = item.key.split("/").at(-3) === "test";
  $("correct").hidden = item.domain === null;
  $("held-out").hidden = !heldOut;
  $("by-link").hidden = heldOut || !servedByMark;
  $("by-command").hidden = heldOut || servedByMark;
  $("by-link").firstChild.href = `./#${new URLSearchParams({ open: item.key })}`;
  if (!$("detail").open) $("detail").showModal();
}

function step(by) {
  openDetail(shown[shown.indexOf(opened) + by] ?? opened);
  saveView();
}

function cardOf(item) {
  const positions = positionsOf(item);
  const title = element("div", "title", element("span", "key", item.key.split("/").at(-1)));
  const place = element("div", "place", placeOf(item));
  const card = element("button", "card", frameOf(item, positions), title, place, ...positions.map((at) => partOf(item, at)));
  if (isMarked(item)) card.append(element("span", "badge", "Exemplar"));
  else if (!item.about && scoreOf(item) !== null) title.append(element("span", "end score", scoreOf(item).toFixed(2)));
  card.title = item.key;
  card.onclick = () => {
    openDetail(item);
    saveView(true);
  };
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

function offeredConcepts() {
  const label = $("label").selectedIndex - 1;
  return label < 0 ? [...colours.keys()].sort() : index.classes[label].concepts;
}

function showLegend() {
  const names = concept === null ? offeredConcepts() : [concept];
  const [shownAs, number] = $("images").checked
    ? [["visible", "not visible", "not annotated"], `Bold number: ${concept === null ? "mean " : ""}confidence, from 0 to 1`]
    : [["marked", "marked as not visible", "not marked"], ""];
  const legendOf = (words, colour, state) => {
    const row = partRow(words, colour, state);
    row.lastChild.className = "";
    return row;
  };
  $("legend").replaceChildren(
    ...(names.length > MOST_IN_LEGEND ? [] : names.map((name) => legendOf(name, colours.get(name), "visible"))),
    element("span", "end"),
    ...shownAs.map((words, at) => legendOf(words, null, STATES.at(-1 - at))),
    element("span", "faint", number),
  );
}

function filter() {
  const folded = (text) => text.normalize().toLowerCase();
  const domain = $("domain").selectedIndex - 1;
  const label = $("label").selectedIndex - 1;
  const state = STATES.indexOf($("state").value);
  const search = folded($("search").value.trim());
  const all = $("images").checked ? images : exemplars;
  const family = all === exemplars && index.classes[label]?.family;
  concept = $("concept").value || null;
  const chosen = all.filter(
    (item) =>
      (domain < 0 || item.domain === domain || (item.about && serves(item, domain))) &&
      (label < 0 || item.label === label || (family && item.family === family)),
  );
  shown = chosen.filter(
    (item) =>
      (concept === null || item.concepts.includes(concept)) &&
      (state < 0 || positionsOf(item).some((position) => item.states[position] === state)) &&
      (!search || folded(item.key).includes(search)),
  );
  $("order").disabled = all === exemplars;
  if (all === images && $("order").value === "key") {
    shown.sort((a, b) => (a.key < b.key ? -1 : 1));
  } else if (all === images) {
    const sign = $("order").value === "least" ? 1 : -1;
    // What has no confidence comes last either way, and after it the exemplars, whose maps are not the matcher's.
    for (const item of shown) item.rank = isMarked(item) ? 3 : scoreOf(item) === null ? 2 : sign * scoreOf(item);
    shown.sort((a, b) => a.rank - b.rank);
  }
  lines = concept === null ? shown.reduce((most, item) => Math.max(most, item.concepts.length), 0) : 1;
  $("count").textContent = `${counted(shown.length)} of ${counted(chosen.length)}`;
  const filters = [...SHARED, ...OWN].map($).filter((control) => control.value);
  const words = filters.map((control) => `“${control.selectedOptions?.[0].text ?? control.value}”`);
  $("empty").firstChild.textContent = `No ${viewName()} ${words.length ? `match ${words.join(" and ")}` : "are here"}.`;
  $("empty").hidden = shown.length > 0;
  showLegend();
  cards.clear();
  $("grid").replaceChildren();
  $("scroller").scrollTop = 0;
  render();
}

function saveView(push = false) {
  const values = Object.fromEntries([...SHARED, ...OWN].map((id) => [id, $(id).value]));
  const order = $("order").selectedIndex > 0 && $("order").value;
  const overlays = !$("overlays").checked && "off";
  writeAddress({ view: $("exemplars").checked && "exemplars", ...values, order, overlays, open: opened?.key }, push);
}

function loadView() {
  const address = readAddress();
  $(address.get("view") === "exemplars" || !images.length ? "exemplars" : "images").checked = true;
  $("overlays").checked = address.get("overlays") !== "off";
  for (const id of [...SHARED, ...OWN, "order"]) {
    if (id === "concept") offer($(id), offeredConcepts());
    $(id).value = address.get(id) ?? "";
    if ($(id).selectedIndex < 0) $(id).selectedIndex = 0;
  }
  filter();
  openDetail(shown.find((item) => item.key === address.get("open")) ?? null);
}

function changed({ target }) {
  $("notice").hidden = true;
  if (target.name === "view") {
    setAside.set(target.id === "images" ? "exemplars" : "images", OWN.map((id) => $(id).value));
    OWN.forEach((id, at) => ($(id).value = setAside.get(target.id)?.[at] ?? ""));
  } else if (target.id === "label") {
    offer($("concept"), offeredConcepts());
    $("notice").textContent = `“${target.value}” has no “${concept}”, so all its concepts are shown.`;
    $("notice").hidden = concept === ($("concept").value || null);
  }
  if (target.id !== "overlays") filter();
  saveView();
}

offer($("domain"), index.domains);
offer($("label"), index.classes.map((each) => each.name));
$("back").hidden = !servedByMark;
$("images").disabled = !images.length;
for (const id of ["images", "exemplars", ...SHARED, ...OWN, "order", "overlays"]) {
  $(id).autocomplete = "off";
  $(id).addEventListener("input", changed);
}
$("empty").lastChild.onclick = () => (location.hash = `view=${viewName()}`);
$("scroller").addEventListener("scroll", render);
new ResizeObserver(render).observe($("scroller"));
$("previous").onclick = () => step(-1);
$("next").onclick = () => step(1);
$("detail").onclose = () => {
  if ($("detail").open) return; // It was opened again before this event came.
  opened = null;
  saveView();
};
addEventListener("keydown", (event) => {
  if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key.toLowerCase() === "o") {
    $("overlays").checked = !$("overlays").checked;
    saveView();
  }
  if (opened && event.key === "ArrowLeft") step(-1);
  if (opened && event.key === "ArrowRight") step(1);
});
addEventListener("hashchange", loadView);
addEventListener("DOMContentLoaded", () => $("loading").remove());
loadView();
