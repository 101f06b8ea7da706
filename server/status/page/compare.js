// Draws the page of `fedagg compare`, from the JSON that comparison_json.cc writes.

const COMPARISON_CHART_HEIGHT = 200;

const comparison = JSON.parse(find('#saved').textContent);
const {runs} = comparison;

function makeTable(headings, rows) {
  const row = (tag, cells) => make('tr', '', ...cells.map(cell => make(tag, '', cell)));
  return make(
      'table', '', make('thead', '', row('th', headings)),
      make('tbody', '', ...rows.map(cells => row('td', cells))));
}

const quiet = text => make('span', 'quiet', text);

// The paths of runs often differ only at their ends, so a long path is shortened at its start.
const shortName = ({name}) => name.length > 28 ? `…${name.slice(-27)}` : name;

function showRun(position) {
  const label = Object.assign(untrusted(shortName(runs[position])), {title: runs[position].name});
  return make('span', `run ${colourClass(position, runs.length)}`, make('i', 'swatch'), label);
}

function showPoint([round, value], isBest = false) {
  return make(
      'span', '', make(isBest ? 'b' : 'span', isBest && 'good', formatNumber(value, 5)),
      make('small', '', ` round ${round}`));
}

function drawRuns() {
  const row = ({state, round, rounds, seconds, best}, position) =>
      [showRun(position),
       make('span', `pill ${STATE_TONES[state] ?? 'warn'}`, state),
       rounds === null ? round : `${round} of ${rounds}`,
       formatTime(seconds),
       best ? untrusted(best.figure) : quiet('–'),
       best ? showPoint([best.round, best.value]) : quiet('–'),
  ];
  const headings = ['Run', 'State', 'Rounds', 'Time in rounds', 'Monitored', 'Best model'];
  find('#runs .scroll').append(makeTable(headings, runs.map(row)));
}

function drawSettings({settings, notes}) {
  const showValue = value =>
      value ? untrustedInFull(value) : quiet(value === null ? 'unknown' : 'not set');
  const rows = settings.map(({name, values}) => [untrusted(name), ...values.map(showValue)]);
  const headings = ['Setting', ...runs.map((run, position) => showRun(position))];
  if (rows.length > 0) find('#settings .scroll').append(makeTable(headings, rows));
  find('#settings .note').textContent = notes.join(' ');
  find('#settings').hidden = rows.length === 0 && notes.length === 0;
}

// Returns a chart for an Overlay, with a table of the runs' values below it.
function makeComparedFigure({name, direction, runs: results}) {
  const present = [...results.entries()].filter(([, result]) => result !== null);
  const columns = ['Final', 'Best', 'Lowest', 'Highest'].filter(
      column => column.toLowerCase() in present[0][1]);
  const cell = (result, column) =>
      result ? showPoint(result[column.toLowerCase()], column === 'Best' && result.is_best)
             : quiet('–');
  const rows = results.map(
      (result, position) => [showRun(position), ...columns.map(column => cell(result, column))]);
  const figure = makeChart(name, COMPARISON_CHART_HEIGHT);
  find('figcaption', figure).after(make('small', '', direction));
  figure.append(make('div', 'scroll', makeTable(['Run', ...columns], rows)));
  return {figure, pointsById: new Map(present.map(([position, {points}]) => [position, points]))};
}

function drawFigures({figures, figures_left_out: leftOut}) {
  const charts = figures.map(makeComparedFigure);
  find('#figures .charts').append(...charts.map(chart => chart.figure));
  const note = find('#figures .note');
  if (charts.length === 0) note.textContent = 'No run has a loss or a metric yet.';
  if (leftOut > 0) note.textContent = `Not shown: ${pluralize(leftOut, 'more figure')}.`;
  // Most of the runs may have diverged, so the run with the smallest values decides the scale.
  const overlay = new Overlay(find('#figures .choices'), {typical: 0});
  const draw = () => overlay.draw(new Map(runs.map(shortName).entries()), charts);
  addEventListener('resize', draw);
  draw();
}

find('#count').textContent = pluralize(runs.length, 'run');
document.title = `${pluralize(runs.length, 'run')} · fedagg`;
drawRuns();
drawSettings(comparison);
drawFigures(comparison);
