// Draws a curve for each figure, and a bar for each attempt.

const CURVE_HEIGHT = 120;

const rankOfFigure = name => name === 'loss' ? 0 : name.startsWith('fit.') ? 2 : 1;

function collectSeries(attempts) {
  const series = new Map();
  for (const {round, status, figures} of attempts) {
    for (const [name, value] of Object.entries(figures)) {
      if (status !== 'ok' || !Number.isFinite(value)) continue;
      if (!series.has(name)) series.set(name, []);
      series.get(name).push([round, value]);
    }
  }
  return [...series].sort(([a], [b]) => rankOfFigure(a) - rankOfFigure(b)).slice(0, 12);
}

function drawCurves(attempts) {
  const curves = find('#curves');
  let series = [];
  drawIfChanged(curves, [attempts.at(-1), innerWidth], () => {
    series = collectSeries(attempts);
    return series.map(([name]) => makeChart(name, CURVE_HEIGHT));
  });
  // The charts have a width only after they have been added to the page.
  series.forEach(([, points], i) => plot(curves.children[i], [{points}]));
}

function drawRoundBars(attempts, chosen, choose) {
  const bars = find('#round-bars');
  const capacity = Math.max(1, Math.floor(bars.clientWidth / 26));
  const place = chosen === undefined ? attempts.length : chosen - attempts[0].index;
  const end = Math.min(attempts.length, Math.max(capacity, place + Math.ceil(capacity / 2)));
  const shown = attempts.slice(Math.max(0, end - capacity), end);
  const longest = Math.max(...shown.map(attempt => attempt.seconds.total));
  const bar = ({index, round, status, seconds}) => {
    const stack = make('span', '', ...PHASES.map(phase => {
      const part = make('i', phase);
      part.style.height = `${100 * seconds[phase] / longest}%`;
      return part;
    }));
    const tones = [index === chosen ? 'chosen' : '', status === 'ok' ? '' : 'bad'];
    const label = status === 'ok' ? (round < 1000 ? round : '·') : '✕';
    return Object.assign(make('button', tones.join(' '), stack, label), {
      title: `Round ${round}: ${formatTime(seconds.total)}${status === 'ok' ? '' : ', failed'}`,
      onclick: () => choose(index),
    });
  };
  drawIfChanged(bars, [shown, chosen], () => shown.map(bar));
}
