// Keeps each client's curves, and draws their section of the status page.

const CLIENT_CHART_HEIGHT = 170;

// Keeps the first point, and the last point of each interval of `step` rounds, as Curve does in
// the server.
function thin(points, step) {
  const interval = point => point && Math.floor(point[0] / step);
  return points.filter((point, i) => i === 0 || interval(point) !== interval(points[i + 1]));
}

class ClientCurves {
  constructor(section) {
    this.section = section;
    this.overlay = new Overlay(find('.choices', section), {typical: 0.5});
    this.figures = new Map();  // The points, by the figure's name and then by the client's name.
    this.leftOut = {};
    this.changes = 0;
  }

  // Takes the `client_curves` of a status, which has all the points or only the new points. The
  // status of release 0.1.0 has no such key.
  merge({figures = {}, ...leftOut} = {}, hasAllPoints) {
    if (hasAllPoints) this.figures.clear();
    if (hasAllPoints || Object.keys(figures).length > 0) ++this.changes;
    this.leftOut = leftOut;
    for (const [figure, clients] of Object.entries(figures)) {
      if (!this.figures.has(figure)) this.figures.set(figure, new Map());
      const curves = this.figures.get(figure);
      for (const [client, {step, points}] of Object.entries(clients)) {
        curves.set(client, thin([...curves.get(client) ?? [], ...points], step));
      }
    }
  }

  describeLimits(shown, total) {
    const notes = [];
    if (this.leftOut.clients_left_out) {
      notes.push(
          `Showing ${shown} ${total > shown ? `of ${pluralize(total, 'client')}` : 'clients'}: ` +
          'the first that reported, and a few whose loss was far above the median.');
    }
    if (this.leftOut.metrics_left_out) notes.push('Some metrics are left out.');
    if (notes.length > 0) notes.push('rounds.jsonl has every value.');
    return notes.join(' ');
  }

  draw(status) {
    this.section.hidden = this.figures.size === 0;
    const figures = [...this.figures].sort(([a], [b]) => rankOfFigure(a) - rankOfFigure(b));
    const names = [...new Set(figures.flatMap(([, curves]) => [...curves.keys()]))];
    const note = this.describeLimits(names.length, Object.keys(status.clients).length);
    drawIfChanged(find('.note', this.section), note, () => [note]);
    let charts;
    drawIfChanged(find('.charts', this.section), [this.changes, innerWidth], () => {
      charts = figures.map(
          ([name, pointsById]) => ({figure: makeChart(name, CLIENT_CHART_HEIGHT), pointsById}));
      return charts.map(chart => chart.figure);
    });
    if (!charts) return;
    this.overlay.draw(new Map(names.sort(BY_NAME.compare).map(name => [name, name])), charts);
  }
}
