// Helpers for the other scripts. The build joins the scripts of a page into one. No script
// parses a string as HTML, so text from a client cannot become markup.

const find = (selector, within = document) => within.querySelector(selector);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// Shows a value that may come from a client, truncated. The <bdi> element keeps the value from
// changing the direction of the text around it.
function untrusted(value) {
  const text = typeof value === 'object' ? JSON.stringify(value) : String(value);
  return Object.assign(make('bdi', '', text.slice(0, 300)), {title: text.slice(0, 1000)});
}

// The same without truncation, for a reason that the server wrote.
const untrustedInFull = text => make('bdi', '', text);

// Redraws `element` only if `key` has changed, so that selected text and open tooltips stay.
const drawn = new WeakMap();
function drawIfChanged(element, key, children) {
  const text = JSON.stringify(key);
  if (drawn.get(element) === text) return;
  drawn.set(element, text);
  element.replaceChildren(...children());
}

const pluralize = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;

function formatNumber(value, digits = 4) {
  const size = Math.abs(value);
  if (!Number.isFinite(size)) return String(value).replace('Infinity', '∞');
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return Number(value).toExponential(1);
  return String(Number(Number(value).toPrecision(digits)));
}

function formatTime(seconds) {
  const [unit, size] =
      [['d', 86400], ['h', 3600], ['min', 60], ['s', 1]].find(([, size]) => seconds >= size) ??
      ['ms', 1e-3];
  return `${Number((seconds / size).toPrecision(seconds / size >= 100 ? 3 : 2))} ${unit}`;
}

function formatSize(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${formatNumber(bytes / 1024 ** power, 3)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

const PHASES = ['wait', 'fit', 'aggregate', 'save', 'evaluate'];
const OUTLIER_THRESHOLD = 10;  // Must equal RoundHistory::kOutlierThreshold.

const STATE_TONES = {
  running: 'active',
  complete: 'good',
  failed: 'bad'
};
