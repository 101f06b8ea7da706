// Draws the tables of clients. The user can sort them by any column, and ask for more rows.

// A column has a `title`, a function `value(client)` by which it sorts, and optionally a function
// `show(value, client)`. A column is hidden if no client has a value in it.
class ClientTable {
  constructor(section, columns, {sortedBy, rows, breakTie = () => 0}) {
    Object.assign(this, {section, columns, rows, breakTie, clients: []});
    this.sortBy(columns.find(column => column.title === sortedBy));
    find('.more', section).onclick = () => {
      this.rows *= 5;
      this.draw(this.clients);
    };
  }

  sortBy(column) {
    this.descending = column === this.sorted ? !this.descending : Boolean(column.isNumber);
    this.sorted = column;
  }

  // Unknown values come last, in both ascending and descending order.
  compare(a, b) {
    const [x, y] = [this.sorted.value(a), this.sorted.value(b)];
    if (x == null || y == null) return (x == null) - (y == null);
    const order = this.sorted.isNumber ? (x > y) - (x < y) : BY_NAME.compare(String(x), String(y));
    return this.descending ? -order : order;
  }

  heading(column) {
    const button = make('button', '', column.title);
    button.onclick = () => {
      this.sortBy(column);
      this.draw(this.clients);
    };
    const cell = make('th', column.isNumber && 'number', button);
    if (column === this.sorted) cell.ariaSort = this.descending ? 'descending' : 'ascending';
    return cell;
  }

  draw(clients) {
    this.clients = clients;
    const columns =
        this.columns.filter(column => clients.some(client => column.value(client) != null));
    const shown = clients
                      .toSorted(
                          (a, b) => this.compare(a, b) || this.breakTie(a, b) ||
                                    BY_NAME.compare(a.name, b.name))
                      .slice(0, this.rows);
    const cell = (client, {value, show = untrusted, isNumber, isProse}) => make(
        'td', isNumber ? 'number' : isProse && 'prose',
        value(client) == null ? make('span', 'quiet', '–') : show(value(client), client));
    drawIfChanged(
        find('thead', this.section),
        [columns.map(column => column.title), this.sorted.title, this.descending],
        () => [make('tr', '', ...columns.map(column => this.heading(column)))]);
    drawIfChanged(
        find('tbody', this.section),
        shown.map(client => columns.map(column => column.value(client))),
        () => shown.map(client => make('tr', '', ...columns.map(column => cell(client, column)))));
    find('.empty', this.section).hidden = clients.length > 0;
    Object.assign(find('.more', this.section), {
      hidden: shown.length === clients.length,
      textContent: `Showing ${shown.length} of ${pluralize(clients.length, 'client')}: show more`,
    });
  }
}

const BY_NAME = new Intl.Collator('en', {numeric: true});
const CLIENT_TONES = {
  busy: 'active',
  idle: 'good',
  away: 'quiet'
};

const textColumn = (title, value, more) => ({title, value, ...more});
const numberColumn = (title, value, show = number => formatNumber(number, 7)) =>
    ({title, value, show, isNumber: true});
const numberProperty = key => ({properties}) =>
    typeof properties[key] === 'number' ? properties[key] : null;
const asNumber = value => value == null ? null : Number(value);

const NAME_COLUMN = textColumn('Client', client => client.name);

function showState(state, client) {
  const pill = make('span', `pill ${CLIENT_TONES[client.state] ?? 'warn'}`, state);
  return Object.assign(pill, {title: client.unmet ?? ''});
}

function showRelativeScore(score) {
  return make('span', score >= OUTLIER_THRESHOLD && 'warn', `${formatNumber(score, 2)}×`);
}

function makeFleetTable(isLive) {
  return new ClientTable(
      find('#fleet'),
      [
        NAME_COLUMN,
        textColumn(
            'State', client => isLive ? client.task ?? client.state : null, {show: showState}),
        numberColumn('For', client => client.task_seconds, formatTime),
        textColumn('Class', client => client.class),
        textColumn('Board', client => client.properties.board),
        textColumn('GPU', client => client.properties.gpu_name),
        numberColumn('Free VRAM', numberProperty('vram_free_bytes'), formatSize),
        textColumn('CPU', client => client.properties.cpu_family ?? client.properties.cpu_model),
        numberColumn('Cores', numberProperty('cpu_cores')),
        numberColumn('RAM', numberProperty('ram_bytes'), formatSize),
        numberColumn('°C', numberProperty('temperature_celsius'), degrees => degrees.toFixed()),
        numberColumn('Fit time', client => client.fit_seconds, formatTime),
        numberColumn('Chosen', client => client.selected),
        numberColumn('Accepted', client => client.accepted),
        numberColumn('Weight', client => client.share, share => `${formatNumber(100 * share, 3)}%`),
        numberColumn(
            'Score / median', client => asNumber(client.relative_score), showRelativeScore),
        textColumn('Left out', client => client.left_out, {isProse: true, show: untrustedInFull}),
        textColumn('Note', client => client.note),
      ],
      {sortedBy: 'Client', rows: 20});
}

function makeTroubleTable(choose) {
  const showRound = (round, client) => Object.assign(make('button', '', `round ${round}`), {
    onclick: () => {
      choose(client.incident.index);
      find('#rounds').scrollIntoView();
    },
  });
  const count = (title, key, tone) =>
      numberColumn(title, client => client[key] || null, number => make('b', tone, number));
  return new ClientTable(
      find('#trouble'),
      [
        NAME_COLUMN,
        textColumn(
            'Last reason', client => client.incident.reason,
            {isProse: true, show: untrustedInFull}),
        numberColumn('In', client => client.incident.round, showRound),
        numberColumn(
            'Score', client => asNumber(client.incident.score), score => formatNumber(score, 3)),
        count('Refused', 'refused', 'bad'),
        count('Excluded', 'excluded', 'warn'),
        count('Outlying', 'outlying', 'warn'),
        numberColumn('In all', client => client.refused + client.excluded + client.outlying),
      ],
      {sortedBy: 'In all', rows: 10, breakTie: (a, b) => b.relative_score - a.relative_score});
}
