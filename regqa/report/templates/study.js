// The study's data, and what every part of the page needs to show it.
const study = JSON.parse(document.getElementById("study").textContent);
const VERDICTS = ["good", "check", "failed"];

study.views = new Map(Object.entries(study.views));
const labelsByValue = new Map(study.labels.map((label) => [label.value, label]));
const scansById = new Map(study.scans.map((scan) => [scan.id, scan]));
const collator = new Intl.Collator("en", { numeric: true });

const find = (selector) => document.querySelector(selector);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const fixed = (number, digits) => (number === null ? "–" : number.toFixed(digits));
const significant = (number) => (number === null ? "–" : String(Number(number.toPrecision(3))));
const hasPictures = (scan) => study.views.has(scan.views[0]);
const labelName = (value) => labelsByValue.get(value)?.name ?? `label ${value}`;
const labelColour = (value) => labelsByValue.get(value)?.colour ?? "#ff66ff";

function labelRow(scan, [value, volume = null, flag, dice = null, low = null, high = null, error = null]) {
  return { value, volume, flag: study.texts[flag], dice, low, high, error, isDoubted: scan.doubted.includes(value) };
}

function withInterval(dice, low, high) {
  return fixed(dice, 2) + (high === null ? "" : ` (${fixed(low, 2)} to ${fixed(high, 2)})`);
}

// Children that are strings become text, so no id or comment is ever read as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Scrolls the list that holds a button, and never the page.
function reveal(button) {
  if (!button) return;
  const { offsetTop, offsetHeight, parentElement: box } = button.parentElement;
  box.scrollTop = clamp(box.scrollTop, offsetTop + 3 * offsetHeight - box.clientHeight, offsetTop - offsetHeight);
}

function shellWord(text) {
  return /^[\w=/.,:+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function commandLine(title, command) {
  const code = element("code", {}, command);
  const copy = element("button", { type: "button" }, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(command);
    copy.textContent = "Copied";
  };
  return element("span", { className: "command" }, element("span", {}, title), code, copy);
}

// From black through red to pale yellow, for a share from 0 to 1.
function heatColour(share) {
  return [0, 1, 2].map((channel) => 255 * clamp(2.3 * share + 0.25 - 1.05 * channel, 0, 1));
}
