// Draws a curve for each figure, and a bar for each attempt.

const CHART = {
  height: 120,
  left: 44,
  top: 10,
  bottom: 18
};

function svgElement(tag, attributes, text = '') {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function collectSeries(attempts) {
  const series = new Map();
  for (const {round, status, figures} of attempts) {
    for (const [name, value] of Object.entries(figures)) {
      if (status !== 'ok' || !Number.isFinite(value)) continue;
      if (!series.has(name)) series.set(name, []);
      series.get(name).push({round, value});
    }
  }
  const rank = name => name === 'loss' ? 0 : name.startsWith('fit.') ? 2 : 1;
  return [...series].sort(([a], [b]) => rank(a) - rank(b)).slice(0, 12);
}

// The scale is logarithmic if the largest value is over 100 times the smallest, as happens to a
// loss under attack. The linear scale halves the values, so that their difference cannot overflow.
function scaleOf(values) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  const isLog = min > 0 && max > 100 * min;
  const [transform, invert] =
      isLog ? [Math.log, Math.exp] : [value => value / 2, value => value * 2];
  const [from, span] = [transform(min), transform(max) - transform(min)];
  return {
    isLog,
    ticks: span === 0 ? [min] : [min, invert(from + span / 2), max],
    share: value => span === 0 ? 0.5 : (transform(value) - from) / span,
  };
}

function plot(figure, points) {
  const [svg, readout] = [find('svg', figure), find('span', figure)];
  const width = svg.clientWidth;
  const scale = scaleOf(points.map(point => point.value));
  const [first, last] = [points[0].round, points.at(-1).round];
  const x = round =>
      CHART.left + (width - CHART.left) * (last > first ? (round - first) / (last - first) : 0.5);
  const y = value =>
      CHART.top + (CHART.height - CHART.top - CHART.bottom) * (1 - scale.share(value));
  for (const tick of scale.ticks) {
    svg.append(
        svgElement('line', {x1: CHART.left, x2: width, y1: y(tick), y2: y(tick)}),
        svgElement(
            'text', {x: CHART.left - 6, y: y(tick) + 4, 'text-anchor': 'end'},
            formatNumber(tick, 3)));
  }
  const marker = svgElement('circle', {r: 3.5});
  svg.append(
      svgElement(
          'text', {x: CHART.left, y: CHART.height - 2},
          `round ${first}${scale.isLog ? ' · log scale' : ''}`),
      svgElement(
          'text', {x: width, y: CHART.height - 2, 'text-anchor': 'end'}, last > first ? last : ''),
      svgElement('polyline', {points: points.map(p => `${x(p.round)},${y(p.value)}`).join(' ')}),
      marker);
  const mark = ({round, value}) => {
    marker.setAttribute('transform', `translate(${x(round)} ${y(value)})`);
    readout.replaceChildren(
        make('small', '', round === last ? '' : `round ${round} `),
        make('b', '', formatNumber(value)));
  };
  svg.onpointermove = ({clientX}) => {
    const distance = point => Math.abs(svg.getBoundingClientRect().left + x(point.round) - clientX);
    mark(points.reduce((a, b) => distance(a) <= distance(b) ? a : b));
  };
  svg.onpointerleave = () => mark(points.at(-1));
  mark(points.at(-1));
}

function drawCurves(attempts) {
  const curves = find('#curves');
  let series = [];
  drawIfChanged(curves, [attempts.at(-1), innerWidth], () => {
    series = collectSeries(attempts);
    return series.map(
        ([name]) => make(
            'figure', '', make('figcaption', '', untrusted(name), make('span')),
            svgElement('svg', {height: CHART.height})));
  });
  // The charts have a width only after they have been added to the page.
  series.forEach(([, points], i) => plot(curves.children[i], points));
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
