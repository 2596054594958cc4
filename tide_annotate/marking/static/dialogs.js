// The dialogs: finding a picture, changing parts and families, and following a build.
"use strict";

let searches = 0;

// A small picture that opens in the editor, with `maps` as [part, packed mask] pairs on it.
function cardOf(key, maps = []) {
  const image = Object.assign(new Image(), { src: address("picture", { key, small: 1 }), alt: key });
  const layers = maps.filter(([, mask]) => mask).map(([name, mask]) => layerOf(name, unpacked(mask)));
  const frame = element("div", maps.length ? "frame faded" : "frame");
  const overlays = maps.length ? [overlay(element("canvas", ""), overview.mapSize, layers, 3)] : [];
  image.decode().then(() => frame.append(pictureOf(image, ...overlays)), () => frame.append("Cannot be read"));
  const card = Object.assign(element("button", "card", frame), { title: key });
  card.onclick = () => {
    $("finder").close();
    inTurn(() => openPicture(key));
  };
  return card;
}

// Resolves to false if a later search has taken its place.
async function find(start = 0) {
  const search = ++searches;
  const { total, found } = await ask("find", { ...place, text: $("search").value, start });
  if (search !== searches) return false;
  const cards = found.map(([key, marked]) => {
    const card = cardOf(key);
    card.append(element("div", "key", $("search").value ? key : key.split("/").at(-1)));
    if (marked) card.append(element("span", "badge", "Marked"));
    return card;
  });
  $("found")[start ? "append" : "replaceChildren"](...cards);
  $("total").textContent = `${counted(total)} found. Images of a test split are never listed.`;
  $("more").hidden = $("found").children.length >= total;
  return true;
}

$("find").onclick = () => {
  $("finder").showModal();
  find().catch(complain);
};
$("search").oninput = () => find().catch(complain);
$("search").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  // The cards on show may still answer an earlier text.
  find().then((current) => current && $("found").firstChild?.click(), complain);
};
$("more").onclick = () => find($("found").children.length).catch(complain);

// Asks until `send` succeeds or the person cancels. With no `answer`, there is nothing to type.
function question({ title, text, verb, answer, choices = [], send }) {
  $("question").querySelector("h2").textContent = title;
  $("question").querySelector("p").textContent = text;
  Object.assign($("answer"), { hidden: answer === undefined, value: answer ?? "" });
  $("choices").replaceChildren(...choices);
  $("confirm").textContent = verb;
  $("refusal").textContent = "";
  $("question").onsubmit = (event) => {
    event.preventDefault();
    inTurn(() =>
      send($("answer").value).then(() => $("question").close(), (error) => ($("refusal").textContent = error.message)),
    );
  };
  $("question").showModal();
  $("answer").select();
}

async function changeParts(path, body) {
  const before = [...entryOf(place.label).concepts];
  await ask(path, { label: place.label }, body);
  $("problem").hidden = true;
  await readOverview();
  if (body.new) active = entryOf(place.label).concepts.find((name) => !before.includes(name)) ?? active;
  if (picture) await openPicture(picture.key);
  else showPicture();
}

$("cancel").onclick = () => $("question").close();
$("add").onsubmit = (event) => {
  event.preventDefault();
  const name = $("new-part").value;
  $("new-part").value = "";
  $("new-part").blur();
  inTurn(() => changeParts("part", { new: name }));
};
$("rename").onclick = () =>
  question({
    title: `Rename “${active}”`,
    text: "Your marks take the new name. Bundled drawings and marks of the old name no longer serve it.",
    verb: "Rename",
    answer: active,
    send: (name) => changeParts("part", { old: active, new: name }),
  });
$("remove").onclick = () =>
  question({
    title: `Remove “${active}”?`,
    text: "Its marks are set aside, and come back if you add a part of this name again.",
    verb: "Remove",
    send: () => changeParts("part", { old: active }),
  });
$("share").onclick = () => {
  const { family } = entryOf(place.label);
  const boxes = overview.classes.filter((each) => !each.family || each.family === family).map((each) => {
    const itself = each.name === place.label;
    const checked = itself || Boolean(each.family);
    return Object.assign(element("input", ""), { type: "checkbox", value: each.name, checked, disabled: itself });
  });
  question({
    title: "Share parts between classes",
    text: "The classes of a family have the same parts, and a mark on one serves them all. Name the family and tick its classes.",
    verb: "Save",
    answer: family ?? place.label,
    choices: boxes.map((box) => element("label", "", box, ` ${box.value}`)),
    send: (name) => changeParts("family", { name, classes: boxes.filter((box) => box.checked).map((box) => box.value) }),
  });
};

function showBuild({ state, text, done, gallery }) {
  const titles = { running: "Building…", built: "The set is built", failed: "The build failed" };
  const dialog = $("building");
  const progress = dialog.querySelector("progress");
  const write = (tag, words) => dialog.querySelector(tag).textContent === words || (dialog.querySelector(tag).textContent = words);
  write("h2", titles[state] ?? "");
  write("pre", text);
  write("code", overview.command);
  progress.hidden = state !== "running";
  if (done === null) progress.removeAttribute("value");
  else progress.value = done;
  $("see").hidden = state !== "built";
  $("gallery").hidden = !gallery;
  // The result is shown even to someone who went on marking.
  if ($("build").dataset.state === "running" && state !== "running" && !document.querySelector("dialog[open]")) dialog.showModal();
  $("build").dataset.state = state;
  $("build").textContent = state === "running" ? "Building…" : "Build the set";
}

$("build").onclick = () =>
  inTurn(async () => {
    if ($("build").dataset.state !== "running") await ask("build", {}, {});
    await readStatus();
    if (!$("building").open) $("building").showModal();
  });
