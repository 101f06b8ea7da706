// Holds the state of the page, polls the server, and redraws.

const POLL_MILLISECONDS = 1000;
const REQUEST_TIMEOUT_MILLISECONDS = 15000;
const MAX_ATTEMPTS = 20000;  // Must equal RoundHistory::kMaxAttempts.
// An attempt in progress is shown only after this time. A shorter attempt would end before anyone
// could read its timeline.
const OPEN_SECONDS_TO_SHOW = 2;

const saved = JSON.parse(find('#saved').textContent);
const view = {
  status: null,
  attempts: [],
  chosen: undefined,
  showsAllLanes: false,
  fetched: null
};

async function get(path) {
  const response = await fetch(path, {signal: AbortSignal.timeout(REQUEST_TIMEOUT_MILLISECONDS)});
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error), {isFromServer: true});
  return body;
}

async function recordOf(index) {
  if (saved) return saved.records[index];
  if (view.fetched?.index === index) return view.fetched.record;
  const record = await get(`api/attempts/${index}`).catch(() => undefined);
  if (record) view.fetched = {index, record};
  return record;
}

function choose(index) {
  view.chosen = index;
  drawRounds();
}

function attemptToShow() {
  const {attempts, chosen, status: {open_attempt: open}} = view;
  const prefersOpen = open && (attempts.length === 0 || open.seconds.total > OPEN_SECONDS_TO_SHOW);
  return attempts[chosen - attempts[0]?.index] ?? (prefersOpen ? open : attempts.at(-1));
}

async function drawRounds() {
  const {attempts} = view;
  const summary = attemptToShow();
  find('#rounds').hidden = !summary;
  if (!summary) return;
  const index = summary.index ?? view.status.attempt_count;
  drawRoundBars(attempts, summary.index, choose);
  Object.assign(
      find('#earlier'),
      {disabled: !(index > attempts[0]?.index), onclick: () => choose(index - 1)});
  Object.assign(
      find('#later'),
      {disabled: !(index < attempts.at(-1)?.index), onclick: () => choose(index + 1)});
  find('#latest').disabled = view.chosen === undefined;
  const record = summary.status === 'open' ? summary : await recordOf(index);
  if (summary === attemptToShow()) drawTimeline(summary, record, view.showsAllLanes);
}

function drawTables() {
  const clients = Object.entries(view.status.clients).map(([name, client]) => ({...client, name}));
  const wanted = find('#search').value.trim().toLowerCase();
  const matches =
      ({name, state, task, properties}) => [name, state, task, ...Object.values(properties)].some(
          text => typeof text === 'string' && text.toLowerCase().includes(wanted));
  troubleTable.draw(clients.filter(client => client.incident));
  fleetTable.draw(clients.filter(matches));
}

function draw() {
  if (!view.status) return;
  drawSummary(view.status, view.attempts);
  drawCurves(view.attempts);
  clientCurves.draw(view.status);
  drawRounds();
  drawTables();
}

// Requests the attempts from index `from` on. After a failed request it starts again from 0,
// because a resumed run may have dropped records.
async function poll(from) {
  const start = performance.now();
  try {
    const status = await get(`api/status?from=${from}&watch=1`);
    if (from === 0) Object.assign(view, {attempts: [], fetched: null});
    view.attempts = view.attempts.concat(status.attempts).slice(-MAX_ATTEMPTS);
    clientCurves.merge(status.client_curves, from === 0);
    view.status = status;
    from = status.attempt_count < from ? 0 : status.attempt_count;
    find('#notice').textContent = '';
  } catch (error) {
    from = 0;
    const hasEnded = view.status !== null && view.status.state !== 'running';
    find('#notice').textContent = error.isFromServer ? error.message
                                  : hasEnded
                                      ? ''
                                      : 'The server does not answer. This is how it last stood.';
  }
  draw();
  setTimeout(
      poll, Math.max(POLL_MILLISECONDS, 4 * Math.min(performance.now() - start, 1000)), from);
}

const clientCurves = new ClientCurves(find('#client-curves'));
const fleetTable = makeFleetTable(saved?.status.live ?? true);
const troubleTable = makeTroubleTable(choose);
find('#round-legend')
    .append(...['wait', 'fit', 'upload', 'aggregate', 'save', 'evaluate', 'refused'].map(
        kind => make('span', '', make('i', kind), kind)));
find('#latest').onclick = () => choose(undefined);
find('#timeline-more').onclick = () => {
  view.showsAllLanes = !view.showsAllLanes;
  drawRounds();
};
find('#search').oninput = () => view.status && drawTables();
addEventListener('resize', draw);

if (saved) {
  Object.assign(view, {status: saved.status, attempts: saved.status.attempts});
  clientCurves.merge(saved.status.client_curves, true);
  if (saved.status.live) find('#notice').textContent = 'Saved during the run; it does not update.';
  draw();
} else {
  poll(0);
}
