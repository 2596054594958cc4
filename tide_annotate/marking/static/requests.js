// Talking to the server. Changes wait in one line, so that they are saved in the order in which they were made.
"use strict";

let line = Promise.resolve();
let waiting = 0;

const address = (path, query) => `${path}?${new URLSearchParams(query)}`;

async function ask(path, query = {}, body = undefined) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Error("The server does not answer. What was saved is safe: run the command again to go on.");
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function complain(error) {
  $("problem").firstChild.textContent = error.message;
  $("problem").hidden = false;
}

function inTurn(work) {
  document.body.ariaBusy = ++waiting > 0;
  line = line.then(work).catch(complain).finally(() => (document.body.ariaBusy = --waiting > 0));
  return line;
}

function packed(mask) {
  if (!mask?.includes(1)) return null;
  const bits = new Uint8Array(mask.length / 8);
  mask.forEach((on, at) => (bits[at >> 3] |= on << (7 - (at & 7))));
  return btoa(String.fromCharCode(...bits));
}

const unpacked = (text) => text && unpack(bytesOf(text));

addEventListener("beforeunload", (event) => waiting && event.preventDefault());
