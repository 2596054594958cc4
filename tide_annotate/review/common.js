// What the gallery and the marking page share. Names reach the document only as text nodes.
"use strict";

const $ = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en");
const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
const isTyping = (event) => event.target.matches("select, [type=search], [type=text]");

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// A mask has a byte for each cell of a square, row by row. It travels as one bit a cell.
function unpack(bits) {
  const mask = new Uint8Array(8 * bits.length);
  for (let at = 0; at < mask.length; at++) mask[at] = (bits[at >> 3] >> (7 - (at & 7))) & 1;
  return mask;
}

// Draws each layer, a { mask, colour, tint, striped }, as a tint with a solid edge that is `edge` cells wide.
function overlay(canvas, side, layers, edge = 2) {
  const pixels = new ImageData(side, side);
  for (const { mask, colour, tint, striped } of layers) {
    const on = (x, y) => x >= 0 && y >= 0 && x < side && y < side && mask[y * side + x];
    for (let cell = mask.indexOf(1); cell >= 0; cell = mask.indexOf(1, cell + 1)) {
      const [x, y, at] = [cell % side, Math.floor(cell / side), 4 * cell];
      const inside = on(x - edge, y) && on(x + edge, y) && on(x, y - edge) && on(x, y + edge);
      if (inside && pixels.data[at + 3] === 255) continue; // Keep the edge of a part underneath.
      if (striped && inside && (x + y) % 8 >= 4) continue;
      pixels.data.set(colour, at);
      pixels.data[at + 3] = inside ? tint : 255;
    }
  }
  canvas.width = canvas.height = side;
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

// A loaded image under its overlay, in its own proportions, to go in a square frame.
function pictureOf(image, ...overlays) {
  const holder = element("div", "picture", image, ...overlays);
  const longest = Math.max(image.naturalWidth, image.naturalHeight);
  holder.style.width = `${(100 * image.naturalWidth) / longest}%`;
  holder.style.height = `${(100 * image.naturalHeight) / longest}%`;
  return holder;
}

// A line that names a concept beside its colour. `state` is visible, hidden or unknown.
function partRow(name, colour, state, words = "", tag = "div") {
  const row = element(tag, `part ${state}`, element("span", "swatch"), element("span", "name", name));
  if (words) row.append(element("span", "value", words));
  if (colour) row.style.setProperty("--colour", `rgb(${colour})`);
  return row;
}

// The page's state stands after the # of its address. `push` gives the Back button a step.
const readAddress = () => new URLSearchParams(location.hash.slice(1));
function writeAddress(state, push = false) {
  const hash = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
  if (hash !== (location.hash || "#")) history[push ? "pushState" : "replaceState"](null, "", hash);
}
