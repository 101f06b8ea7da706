// Draws one chart, with one or more curves by round.

const MARGIN = {
  left: 44,
  top: 12,
  bottom: 18
};

function svgElement(tag, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function makeChart(name, height) {
  return make(
      'figure', '', make('figcaption', '', untrusted(name), make('span', 'readout')),
      svgElement('svg', {height}));
}

// Draws the axes, and returns the functions that give the position of a round and of a value. It
// also returns `dashes`, which go on top of the curves and make their parts off the scale dashed.
function drawAxes(svg, curves, chosen, typical) {
  const [width, height] = [svg.clientWidth, svg.height.baseVal.value];
  const valuesOf = curve => curve.points.map(([, value]) => value);
  const scale = scaleOf(curves.map(valuesOf), chosen ? valuesOf(chosen) : [], typical);
  const first = smallest(curves.map(curve => curve.points[0][0]));
  const last = largest(curves.map(curve => curve.points.at(-1)[0]));
  const x = round =>
      MARGIN.left + (width - MARGIN.left) * (last > first ? (round - first) / (last - first) : 0.5);
  const y = value => MARGIN.top + (height - MARGIN.top - MARGIN.bottom) * (1 - scale.share(value));
  for (const tick of scale.ticks) {
    svg.append(
        svgElement('line', {x1: MARGIN.left, x2: width, y1: y(tick), y2: y(tick)}),
        svgElement(
            'text', {x: MARGIN.left - 6, y: y(tick) + 4, 'text-anchor': 'end'},
            formatNumber(tick, 3)));
  }
  const offScale = curves.filter(curve => !valuesOf(curve).every(scale.covers)).length;
  const notes = [`round ${first}`];
  if (scale.isLog) notes.push('log scale');
  if (offScale > 0) notes.push(`${pluralize(offScale, 'curve')} off the scale`);
  svg.append(
      svgElement('text', {x: MARGIN.left, y: height - 2}, notes.join(' · ')),
      svgElement(
          'text', {x: width, y: height - 2, 'text-anchor': 'end'}, last > first ? last : ''));
  const edges = new Set(curves.flatMap(valuesOf).filter(value => !scale.covers(value)).map(y));
  const dashes = [...edges].map(
      edge =>
          svgElement('line', {class: 'dashes', x1: MARGIN.left, x2: width, y1: edge, y2: edge}));
  return {x, y, last, dashes};
}

// A curve of one point has no line, so it gets a dot.
function drawCurve({points, style = ''}, {x, y}) {
  const places = points.map(([round, value]) => [x(round), y(value)]);
  const group = svgElement('g', {class: style}, svgElement('polyline', {points: places.join(' ')}));
  const [cx, cy] = places[0];
  if (places.length === 1) group.append(svgElement('circle', {cx, cy, r: 2.5}));
  return group;
}

// Draws into a chart from makeChart, which must be in the page, because only then it has a width.
// A curve has `points`, which is a non-empty array of [round, value]. It may have a `name`, and a
// `style` with its CSS classes. `chosen` is the curve to highlight, and `onClick` takes a curve.
// `typical` is for scaleOf.
function plot(figure, curves, {chosen, onClick, typical = 0.5} = {}) {
  const [svg, readout] = [find('svg', figure), find('.readout', figure)];
  svg.replaceChildren();
  const axes = drawAxes(svg, curves, chosen, typical);
  const groups = new Map(curves.map(curve => [curve, drawCurve(curve, axes)]));
  const marker = svgElement('circle', {r: 3.5});
  svg.append(...groups.values(), ...(chosen ? [groups.get(chosen)] : []), ...axes.dashes, marker);

  const mark = (curve, [round, value] = curve?.points.at(-1) ?? []) => {
    marker.style.display = curve ? '' : 'none';
    if (!curve) return readout.replaceChildren();
    marker.setAttribute('class', curve.style ?? '');
    marker.setAttribute('transform', `translate(${axes.x(round)} ${axes.y(value)})`);
    readout.replaceChildren(
        curve.name === undefined ? '' : untrusted(curve.name),
        make('small', '', round === axes.last ? '' : `round ${round} `),
        make('b', '', formatNumber(value)));
  };
  const nearest = ({clientX, clientY}) => {
    const {left, top} = svg.getBoundingClientRect();
    let found = {distance: Infinity};
    for (const curve of curves) {
      for (const point of curve.points) {
        const rise = curves.length > 1 ? top + axes.y(point[1]) - clientY : 0;
        const distance = Math.hypot(left + axes.x(point[0]) - clientX, rise);
        if (distance < found.distance) found = {distance, curve, point};
      }
    }
    return found;
  };
  const pointAt = ({curve, point}) => {
    for (const [other, group] of groups) {
      group.classList.toggle('pointed', curves.length > 1 && other === curve);
    }
    mark(curve ?? chosen ?? (curves.length === 1 ? curves[0] : undefined), point);
  };
  svg.onpointermove = event => pointAt(nearest(event));
  svg.onpointerleave = () => pointAt({});
  svg.onclick = event => onClick?.(nearest(event).curve);
  pointAt({});
}
