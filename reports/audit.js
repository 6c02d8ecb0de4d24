const content = JSON.parse(document.querySelector("#content").textContent);
const { columns, task, classes } = content;
const form = document.querySelector("form");
const input = form.querySelector("input");
const status = document.querySelector("[role=status]");
const storageKey = `shardtune-audit-${content.id}`;

// By row, the label that was decided on, or null for an image to leave out.
const decisions = new Map(recalled());
const history = [];
const cards = ["suspects", "outliers", "duplicates"].flatMap((section) =>
  content[section].map((card) => ({ ...card, figure: addFigure(section, card) })),
);
let current = 0;
let isSaved = true;

function recalled() {
  try {
    return JSON.parse(localStorage.getItem(storageKey));
  } catch {
    return []; // A browser may deny a file its storage.
  }
}

function remember() {
  try {
    localStorage.setItem(storageKey, JSON.stringify([...decisions]));
  } catch {
    isSaved = false;
  }
}

function inWords(label) {
  return Array.isArray(label) ? label.join("; ") || "no tags" : String(label);
}

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function addFigure(section, { row, uri, suggested, remark }) {
  const line = (words, label) => element("span", {}, words, element("b", {}, inWords(label)));
  const caption = element(
    "figcaption",
    {},
    line("Labelled ", columns.label[row]),
    line("Suggested ", suggested),
    element("span", { className: "verdict" }),
    element("small", {}, remark),
    element("small", {}, columns.path[row]),
  );
  const image = element("img", { src: uri, alt: "", loading: "lazy" });
  const figure = element("figure", { tabIndex: -1 }, image, caption);
  document.getElementById(section).append(figure);
  return figure;
}

function verdictOf(row) {
  if (!decisions.has(row)) return "";
  if (decisions.get(row) === null) return "dropped";
  const [now, before] = [decisions.get(row), columns.label[row]].map(inWords);
  return now === before ? "kept" : "changed";
}

function show(changed) {
  for (const { row, figure } of changed) {
    const verdict = verdictOf(row);
    const words = { kept: "Kept", dropped: "Left out", changed: `Now ${inWords(decisions.get(row))}` };
    figure.dataset.verdict = verdict;
    figure.querySelector(".verdict").textContent = words[verdict] ?? "";
  }
  const verdicts = [...decisions.keys()].map(verdictOf);
  const count = (verdict) => verdicts.filter((each) => each === verdict).length;
  status.textContent = `${count("changed")} changed, ${count("kept")} kept, ${count("dropped")} left out`;
}

function moveTo(number) {
  cards[current].figure.removeAttribute("aria-current");
  current = Math.max(0, Math.min(cards.length - 1, number));
  cards[current].figure.setAttribute("aria-current", "true");
  form.hidden = true;
  cards[current].figure.focus();
}

function record(row, label) {
  if (label === undefined) decisions.delete(row);
  else decisions.set(row, label);
  remember();
  show(cards.filter((card) => card.row === row));
}

function decide(label) {
  const { row } = cards[current];
  history.push([current, decisions.get(row)]);
  record(row, label);
  moveTo(current + 1);
}

function undo() {
  if (!history.length) return;
  const [number, label] = history.pop();
  record(cards[number].row, label);
  moveTo(number);
}

function edit() {
  form.hidden = false;
  input.value = "";
  input.setCustomValidity("");
  input.placeholder = { multiclass: "A class", multilabel: "Tags; parted so", regression: "A number" }[task];
  input.focus();
}

// The class that is typed in full, or the only one that begins so.
function classNamed(typed) {
  const tests = [
    (name) => name === typed,
    (name) => name.toLowerCase() === typed.toLowerCase(),
    (name) => name.toLowerCase().startsWith(typed.toLowerCase()),
  ];
  return tests.map((test) => classes.filter(test)).find((found) => found.length === 1)?.[0];
}

function labelFrom(typed) {
  if (task === "multiclass") return classNamed(typed);
  if (task === "regression") return typed && Number.isFinite(Number(typed)) ? Number(typed) : undefined;
  const tags = typed.split(";").map((tag) => tag.trim()).filter(Boolean).map(classNamed);
  return tags.includes(undefined) ? undefined : classes.filter((name) => tags.includes(name));
}

// A spreadsheet must show text and not run it. --labels takes the apostrophe off again.
function cell(value) {
  if (typeof value === "number") return String(value);
  const text = Array.isArray(value) ? JSON.stringify(value) : value;
  return `"${text.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
}

function save() {
  const names = ["path", "label", "split", "group", "fold"].filter((name) => name in columns);
  const lines = columns.path.flatMap((_, row) => {
    const label = decisions.has(row) ? decisions.get(row) : columns.label[row];
    const values = names.map((name) => (name === "label" ? label : columns[name][row]));
    return label === null ? [] : [`${values.map(cell).join(",")}\n`];
  });
  const table = new Blob([`\ufeff${names.join(",")}\n`, ...lines], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(table), download: "corrected-labels.csv" }).click();
  isSaved = true;
}

const actions = {
  a: () => decide(cards[current].suggested),
  k: () => decide(columns.label[cards[current].row]),
  x: () => decide(null),
  e: edit,
  u: undo,
  s: save,
  arrowleft: () => moveTo(current - 1),
  arrowright: () => moveTo(current + 1),
};

addEventListener("keydown", (event) => {
  if (event.key === "Escape") moveTo(current);
  const action = actions[event.key?.toLowerCase()];
  if (!action || event.target === input || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
form.addEventListener("input", () => input.setCustomValidity(""));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const label = labelFrom(input.value.trim());
  if (label !== undefined) return decide(label);
  input.setCustomValidity(task === "regression" ? "Write a number, such as -1.5." : "There is no such class.");
  input.reportValidity();
});
for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", actions[button.dataset.key]);
}
cards.forEach(({ figure }, number) => figure.addEventListener("click", () => moveTo(number)));
cards[0].figure.setAttribute("aria-current", "true");
show(cards);
