// The marking page: choosing a class and a picture, showing what the models have made of it, and the keys.
"use strict";

const POLL_MILLISECONDS = 300;

let overview = null;
let colours = new Map();
let place = null; // The { label, domain } being marked.
let wantsPicture = false;
let stamp = "";
let statuses = 0;

const entryOf = (label) => overview.classes.find((each) => each.name === label);
const familyOf = (entry) => (entry.family ? overview.classes.filter((each) => each.family === entry.family) : [entry]);

// The [name, images, marked] of each domain in which a class or its family has pictures to mark.
function domainsOf(entry) {
  const family = familyOf(entry);
  const total = (at, column) => family.reduce((sum, each) => sum + each.domains[at][column], 0);
  return entry.domains.map(([name], at) => [name, total(at, 1), total(at, 2)]).filter(([, images]) => images);
}

async function readOverview() {
  overview = await ask("overview");
  colours = new Map(overview.colours);
  $("dataset").textContent = overview.dataset;
  document.title = `${overview.dataset}: mark parts`;
  $("saved").title = `Marks are saved in ${overview.folder}`;
  if (place) showPlace();
}

const firstClasses = () => overview.classes.filter((each) => familyOf(each)[0] === each && domainsOf(each).length);

function showPlace() {
  const entry = entryOf(place.label);
  const option = (text, marked, value) => new Option(marked ? `${text} (${counted(marked)} marked)` : text, value);
  const marksOf = (each) => domainsOf(each).reduce((sum, [, , marked]) => sum + marked, 0);
  const titleOf = (each) => (each.family ? `${each.family}, a family of ${familyOf(each).length}` : each.name);
  $("label").replaceChildren(...firstClasses().map((each) => option(titleOf(each), marksOf(each), each.name)));
  $("domain").replaceChildren(...domainsOf(entry).map(([name, , marked]) => option(name, marked, name)));
  $("label").value = familyOf(entry)[0].name;
  $("domain").value = place.domain;
  $("domains").hidden = entry.domains.length < 2;
  $("parts-title").textContent = `Parts of ${entry.family ?? entry.name}`;
}

function moveTo(label, domain) {
  const same = place?.domain === domain && familyOf(entryOf(place.label)).includes(entryOf(label));
  if (!same) $("strip").replaceChildren();
  place = { label, domain };
  suggestions = new Map();
  stamp = "";
  showPlace();
}

async function openPicture(key) {
  const opened = await readPicture(key);
  const image = Object.assign(new Image(), { src: address("picture", { key }) });
  await Promise.all([image.decode(), readOverview()]);
  if (key !== picture?.key) active = null;
  writeAddress({ open: key }, picture !== null);
  [picture, wantsPicture] = [opened, false];
  $("photo").src = image.src;
  $("easel").style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
  moveTo(picture.label, picture.domain);
  showPicture();
  await readStatus();
}

// Opens the most useful picture. If that is not known yet, the page asks again with each status.
async function openNext() {
  wantsPicture = false;
  const { key } = await ask("next", place).catch((error) => {
    $("waiting").textContent = "Use “Find a picture” to open one, or choose another class.";
    throw error;
  });
  if (key) return openPicture(key);
  [picture, wantsPicture] = [null, true];
  $("waiting").textContent = "Choosing a typical picture… You can also use “Find a picture”.";
  showPicture();
}

function choosePlace(label, wanted) {
  const domains = domainsOf(entryOf(label)).map(([name]) => name);
  moveTo(label, domains.includes(wanted) ? wanted : domains[0]);
  picture = active = null;
  writeAddress(place);
  showPicture();
  return openNext();
}

function stateOf(name) {
  const part = picture?.parts.get(name) ?? BLANK;
  if (isDrawn(part)) return ["visible", "✓ marked"];
  if (part.absent) return ["hidden", "✓ not here"];
  if (!suggestions.has(name)) return ["unknown", ""];
  return suggestions.get(name) ? ["suggested", "suggested"] : ["unknown", "not found"];
}

function hint() {
  if (active === null) return "Start on the left: name a part that you can point at, such as a wheel or a handle.";
  if (!picture) return "";
  if (picture.elsewhere) return `This picture is marked in ${picture.elsewhere}, so its marks can only be changed there.`;
  if (tool !== "select") return `Drag to ${tool === "brush" ? "paint" : "erase"} “${active}”. The keys [ and ] change the size.`;
  if ([...picture.parts.values()].every(isDecided)) return "Every part is done. Press Enter for the next picture, or click to add and right-click to take away.";
  return {
    marked: `Click to add more of “${active}”, and right-click to take away. Mark every one that you see, then choose the next part.`,
    suggested: `The stripes are a suggestion for “${active}”, and do not count yet. Accept it, correct it with a right-click or the brush, or click to outline it afresh.`,
    "not found": `The matcher finds no “${active}” here. Press N if that is right, or else click on it.`,
    "not here": `“${active}” is marked as not in this picture. Click on it if it is.`,
    "": `Click on “${active}”, or drag a box around it. Press N if it is not in this picture.`,
  }[stateOf(active)[1].replace("✓ ", "")];
}

function showPicture() {
  const names = picture ? [...picture.parts.keys()] : entryOf(place.label).concepts;
  if (!names.includes(active)) active = names[0] ?? null;
  const rows = names.map((name, at) => {
    const row = partRow(name, colours.get(name), ...stateOf(name), "button");
    if (at < 9) row.prepend(element("kbd", "", at + 1));
    return Object.assign(row, { ariaPressed: name === active, onclick: () => choosePart(() => name) });
  });
  // Rows are replaced only if they differ, or a click that is under way on one would be lost.
  if (rows.map((row) => row.outerHTML).join("") !== $("parts").innerHTML) $("parts").replaceChildren(...rows);
  const editable = picture && !picture.elsewhere && active !== null;
  const enabled = {
    rename: active !== null, remove: active !== null, next: picture, absent: editable,
    accept: editable && isSuggested(active), "accept-all": editable && names.some(isSuggested),
    clear: editable && isDecided(picture.parts.get(active)), undo: picture?.past.length, redo: picture?.future.length,
  };
  for (const [id, on] of Object.entries(enabled)) $(id).disabled = !on;
  $("hint").textContent = hint();
  $("key").textContent = picture?.key ?? "";
  $("easel").hidden = !picture;
  $("waiting").hidden = Boolean(picture);
  if (picture) drawMasks();
  drawGuides();
}

function aboutStrip({ matcherFault, progress, current }, { change, borrowed }) {
  if (matcherFault) return `No maps can be shown. ${matcherFault}`;
  if (progress < 1) return progress ? `Looking at the pictures: ${Math.round(100 * progress)}%` : "Loading the matcher…";
  if (!current) return "Updating…";
  if (!$("strip").children.length) return "Mark a part, and its maps on other pictures appear here.";
  if (borrowed.length) return `Another domain's marks serve for ${borrowed.join(", ")}. Mark those here too.`;
  if (change === null) return "Click a wrong one to correct it, or build if they look right.";
  return `Your last picture changed ${Math.round(100 * change)}%. Click a wrong one, or build.`;
}

let forecast = { change: null, borrowed: [] };

async function readStatus() {
  const [asked, key] = [++statuses, picture?.key ?? ""];
  const status = await ask("status", { ...place, key, stamp });
  if (asked !== statuses || key !== (picture?.key ?? "")) return;
  if (status.forecast) {
    if (!$("strip").children.length || `${status.forecast.strip}` !== `${forecast.strip}`) {
      $("strip").replaceChildren(...status.forecast.strip.map(([each, maps]) => cardOf(each, maps)));
    }
    ({ stamp, forecast } = status);
    suggestions = new Map(forecast.opened.map(([name, mask]) => [name, unpacked(mask)]));
    showPicture();
  }
  $("strip").classList.toggle("stale", !status.current);
  $("matcher").textContent = aboutStrip(status, forecast);
  $("segmenter").title = status.segmenterFault ?? "";
  $("segmenter").textContent = status.segmenterFault
    ? `No segmenter, so clicks are saved as points and boxes. ${status.segmenterFault}`
    : status.clickable || !picture || picture.elsewhere ? "" : "The segmenter is getting ready. Your clicks count already.";
  document.body.dataset.clickable = status.clickable;
  showBuild(status.build);
  if (waiting) return;
  if (wantsPicture) inTurn(() => wantsPicture && openNext());
  else if (status.clickable && [...picture.parts.values()].some((part) => part.rough)) inTurn(outlineRoughParts);
}

async function poll() {
  const failed = place && !waiting && (await readStatus().catch((error) => (complain(error), true)));
  setTimeout(poll, failed ? 10 * POLL_MILLISECONDS : POLL_MILLISECONDS);
}

// `pick` is given the parts' names and the active one's position.
function choosePart(pick) {
  inTurn(() => {
    const names = entryOf(place.label).concepts;
    active = pick(names, names.indexOf(active)) ?? active;
    showPicture();
  });
}

function chooseTool(name) {
  tool = name;
  for (const button of $("tools").children) button.ariaPressed = button.id === name;
  $("sizing").hidden = name === "select";
  showPicture();
}

// Settles the active part, and goes on to the next that is still open.
async function settle(part) {
  await change([[active, part]]);
  const names = [...picture.parts.keys()];
  const after = names.indexOf(active) + 1;
  active = [...names.slice(after), ...names].find((name) => !isDecided(picture.parts.get(name))) ?? active;
  showPicture();
}

const ACTIONS = {
  accept: () => settle(accepted(active)),
  "accept-all": () => change([...picture.parts.keys()].filter(isSuggested).map((name) => [name, accepted(name)])),
  absent: () => settle({ ...BLANK, absent: true }),
  clear: () => change([[active, BLANK]]),
  undo: () => travel(picture.past, picture.future),
  redo: () => travel(picture.future, picture.past),
  next: openNext,
};
const act = (id) => inTurn(() => $(id).disabled || ACTIONS[id]());

function onKey(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return { z: () => act(event.shiftKey ? "redo" : "undo"), y: () => act("redo") }[key];
  if (/^[1-9]$/.test(key)) return () => choosePart((names) => names[key - 1]);
  return {
    a: () => act(event.shiftKey ? "accept-all" : "accept"),
    n: () => act("absent"),
    delete: () => act("clear"),
    backspace: () => act("clear"),
    enter: event.target.matches("button, a") ? null : () => act("next"),
    arrowup: () => choosePart((names, at) => names[at - 1]),
    arrowdown: () => choosePart((names, at) => names[at + 1]),
    s: () => chooseTool("select"),
    b: () => chooseTool("brush"),
    e: () => chooseTool("eraser"),
    o: () => (($("overlays").checked ^= 1), drawGuides()),
    "[": () => ($("size").stepDown(), drawGuides()),
    "]": () => ($("size").stepUp(), drawGuides()),
  }[key];
}

async function followAddress() {
  const asked = readAddress();
  await readOverview();
  if (asked.has("open")) await openPicture(asked.get("open")).catch(complain);
  if (place) return;
  const offered = firstClasses().find((each) => each.name === asked.get("label"));
  await choosePlace((offered ?? firstClasses().find((each) => !each.concepts.length) ?? firstClasses()[0]).name, asked.get("domain"));
}

for (const id of Object.keys(ACTIONS)) $(id).onclick = () => act(id);
for (const button of $("tools").children) button.onclick = () => chooseTool(button.id);
$("label").onchange = $("domain").onchange = ({ target }) => {
  const [label, domain] = [$("label").value, $("domain").value];
  target.blur();
  inTurn(() => choosePlace(label, domain));
};
$("overlays").oninput = drawGuides;
$("problem").lastChild.onclick = () => ($("problem").hidden = true);
// After a click with the mouse, Enter means the next picture and not that button again.
addEventListener("click", (event) => event.detail && event.target.closest("main button")?.blur());
for (const dialog of document.querySelectorAll("dialog")) dialog.onclose = () => document.activeElement.closest("button")?.blur();
addEventListener("keydown", (event) => {
  const action = !isTyping(event) && !document.querySelector("dialog[open]") && place && onKey(event);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("hashchange", () => inTurn(followAddress));
// Another tab or program may have changed the marks meanwhile, or drawn the models to its own picture.
addEventListener("focus", () => inTurn(async () => picture && (await readPicture(picture.key)) !== picture && openPicture(picture.key)));
inTurn(followAddress);
poll();
