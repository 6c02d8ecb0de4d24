// A classic script and not a module, so that it can still explain itself when opened from disk.
"use strict";

const RUNTIME = document.currentScript.dataset.runtime;
const ANSWERS_SHOWN = 5;
// The model resizes by its own rule. Only a photo this many times larger than the model needs is
// shrunk beforehand, to spare a phone's memory.
const MOST_OVERSIZE = 4;

const element = (id) => document.getElementById(id);
const say = (text) => (element("status").textContent = text);

function fail(text) {
  say("");
  element("error").textContent = text;
}

async function get(name) {
  const response = await fetch(name, { cache: "no-cache" });
  if (!response.ok) throw new Error(`${name}: HTTP ${response.status}`);
  return response;
}

async function download(name, size) {
  const reader = (await get(name)).body.getReader();
  const content = new Uint8Array(size);
  for (let filled = 0; ; ) {
    const { done, value } = await reader.read();
    if (done) return content;
    content.set(value, filled);
    filled += value.length;
    element("loading").value = filled / size;
  }
}

async function loadModel() {
  say("Loading the model…");
  element("loading").hidden = false;
  try {
    if (location.protocol === "file:") {
      throw new Error("serve this folder over HTTP, such as with `python -m http.server`");
    }
    const site = await (await get("site.json")).json();
    const [ort, content] = await Promise.all([
      import(RUNTIME),
      download("model.onnx", site.model_bytes),
    ]);
    ort.env.wasm.numThreads = 1; // More need headers that a static host may not send.
    const session = await ort.InferenceSession.create(content);
    say("Ready.");
    return { ort, session, site };
  } catch (error) {
    fail(`The model could not be loaded (${error.message ?? error}).`);
    return null;
  } finally {
    element("loading").hidden = true;
  }
}

/** Show the photo, upright and on white, and return its RGB bytes. */
async function draw(file, storedSize) {
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" });
  const scale = Math.min(1, (MOST_OVERSIZE * storedSize) / Math.min(bitmap.width, bitmap.height));
  const canvas = element("photo");
  const width = (canvas.width = Math.round(bitmap.width * scale));
  const height = (canvas.height = Math.round(bitmap.height * scale));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  canvas.hidden = false;

  const rgba = context.getImageData(0, 0, width, height).data;
  const rgb = new Uint8Array(width * height * 3);
  for (let i = 0; i < rgb.length; i++) rgb[i] = rgba[i + Math.floor(i / 3)];
  return { rgb, width, height };
}

function show({ probabilities, accepted, reason }, classes) {
  const ranked = classes
    .map((label, id) => ({ label, share: probabilities.data[id] }))
    .sort((a, b) => b.share - a.share);
  for (const { label, share } of ranked.slice(0, ANSWERS_SHOWN)) {
    const row = element("answer").content.cloneNode(true);
    row.querySelector(".label").textContent = label;
    row.querySelector(".share").textContent = `${(100 * share).toFixed(1)}%`;
    row.querySelector("progress").value = share;
    element("answers").append(row);
  }
  if (accepted) {
    const passed = accepted.data[0] === 1;
    const word = passed ? "Accepted" : "Rejected";
    element("verdict").classList.toggle("accepted", passed);
    element("verdict").textContent = `${word}: ${classes[reason.data[0]]}`;
  }
}

async function classify(file, { ort, session, site }) {
  for (const id of ["answers", "verdict", "error"]) element(id).replaceChildren();
  element("photo").hidden = true;
  say("Looking…");
  const photo = await draw(file, site.preprocessing.stored_size).catch(() => null);
  if (!photo) return fail(`This browser cannot read ${file.name}. Try a JPEG or a PNG.`);
  await new Promise((resume) => setTimeout(resume, 20)); // Paint before the model takes over.
  try {
    const pixels = new ort.Tensor("uint8", photo.rgb, [1, photo.height, photo.width, 3]);
    show(await session.run({ pixels }), site.classes);
    say(file.name);
  } catch (error) {
    fail(`The model failed on ${file.name} (${error.message ?? error}).`);
  }
}

const model = loadModel();
let queue = model; // Photos wait for the model, and for each other.

function take([file]) {
  if (!file) return;
  queue = queue.then(() => model).then((loaded) => loaded && classify(file, loaded));
}

for (const input of document.querySelectorAll("input")) {
  input.addEventListener("change", () => {
    take(input.files);
    input.value = ""; // So that choosing the same file again counts as a change.
  });
}
addEventListener("paste", (event) => take(event.clipboardData.files));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") take(event.dataTransfer.files);
  });
}
