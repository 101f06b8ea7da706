// Draws charts that each have a curve for several clients or runs, with one legend for them all.

const COLOURS = 10;  // The number of .colour-N classes in style.css.

// With too many curves to tell apart by colour, all are grey and only the chosen curve is coloured.
const colourClass = (position, count) => count > COLOURS ? 'many' : `colour-${position}`;

class Overlay {
  // `legend` is the element for the buttons that choose a curve. `typical` is for scaleOf.
  constructor(legend, {typical}) {
    Object.assign(this, {legend, typical, chosen: undefined, names: new Map(), charts: []});
  }

  // `names` maps the id of each client or run to its name. A chart has a `figure` from makeChart,
  // and a map `pointsById`.
  draw(names, charts) {
    Object.assign(this, {names, charts});
    const styles = new Map([...names.keys()].map((id, i) => [id, colourClass(i, names.size)]));
    if (!names.has(this.chosen)) this.chosen = undefined;
    this.drawLegend(styles);
    const emphasis = id => id === this.chosen ? 'chosen' : this.chosen === undefined ? '' : 'faded';
    for (const {figure, pointsById} of charts) {
      const curves = [...pointsById].map(
          ([id, points]) =>
              ({id, points, name: names.get(id), style: `${styles.get(id)} ${emphasis(id)}`}));
      const chosen = curves.find(curve => curve.id === this.chosen);
      plot(
          figure, curves, {chosen, typical: this.typical, onClick: curve => this.toggle(curve.id)});
    }
  }

  toggle(id) {
    this.chosen = id === this.chosen ? undefined : id;
    this.draw(this.names, this.charts);
  }

  // Choosing a curve does not replace the buttons, so that the keyboard's focus stays.
  drawLegend(styles) {
    const button = ([id, name]) => Object.assign(
        make('button', styles.get(id), make('i', 'swatch'), untrusted(name)),
        {onclick: () => this.toggle(id)});
    drawIfChanged(this.legend, [...this.names], () => [...this.names].map(button));
    [...this.names.keys()].forEach((id, i) => {
      this.legend.children[i].ariaPressed = id === this.chosen;
      this.legend.children[i].classList.toggle('chosen', id === this.chosen);
    });
  }
}
