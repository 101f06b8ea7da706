// One attempt: a lane for the server, and one for each client.

const FEW_LANES = 16;
const NO_FAULT = ['open', 'accepted', 'outrun', 'stopped', 'unimplemented'];

function segment(kind, start, seconds, total) {
  const part = make('i', kind);
  part.style.left = `${100 * start / total}%`;
  part.style.width = `${100 * seconds / total}%`;
  part.title = `${kind.split(' ')[0]}: ${formatTime(seconds)}`;
  return part;
}

function segmentsOf({task, start, execute, fetch, end}, total) {
  const kind = end === 'open' ? `${task} open`
               : end === 'accepted'     ? task
               : NO_FAULT.includes(end) ? 'wait'
                                        : 'refused';
  const upload =
      task === 'fit' && fetch > 0 ? [segment('upload', start + execute, fetch, total)] : [];
  return [...upload, segment(kind, start, execute, total)];
}

// The most pressing first: those awaited or refused, then those that the rule doubts, then the
// slow.
function collectLanes(record) {
  const lanes = new Map(record.selected.map(name => [name, {name, spans: []}]));
  for (const span of record.timeline ?? []) lanes.get(span.client)?.spans.push(span);
  const reasons = new Map(record.rejected.map(({client, reason}) => [client, reason]));
  const kept = new Set(record.kept);
  const scores =
      new Map(Object.entries(record.scores ?? {}).map(([name, score]) => [name, Number(score)]));
  const median = [...scores.values()].sort((a, b) => a - b)[(scores.size - 1) >> 1];
  for (const lane of lanes.values()) {
    const fit = lane.spans.findLast(span => span.task === 'fit');
    const open = lane.spans.find(span => span.end === 'open');
    const score = scores.get(lane.name);
    const scored = score === undefined ? '' : ` · score ${formatNumber(score, 3)}`;
    lane.seconds = fit ? fit.execute + fit.fetch : 0;
    [lane.rank, lane.tone, lane.note] =
        open ? [0, 'active', `${open.task} for ${formatTime(open.execute)}`]
        : ['outrun', 'stopped'].includes(fit?.end) ? [4, '', reasons.get(lane.name)]
        : reasons.has(lane.name)                   ? [1, 'bad', reasons.get(lane.name)]
        : kept.size > 0 && !kept.has(lane.name)    ? [2, 'warn', `excluded${scored}`]
        : score > median && score >= OUTLYING * median
            ? [2, 'warn', `outlying${scored}`]
                                                   : [3, '', `${fit ? formatTime(lane.seconds) : 'accepted'                                       }${scored}`];
  }
  return [...lanes.values()].sort(
      (a, b) => a.rank - b.rank || (a.rank > 0 && b.seconds - a.seconds));
}

function drawLanes(record, lanes) {
  const total = record.seconds.total || 1;
  const lane = (name, segments, note, tone = '') =>
      make('div', 'lane', name, make('div', 'track', ...segments), make('small', tone, note));
  let start = 0;
  const phases = PHASES.map(
      phase =>
          [phase, (start += record.seconds[phase]) - record.seconds[phase], record.seconds[phase]]);
  return [
    lane(
        make('b', '', 'Server'),
        phases.filter(([, , seconds]) => seconds > 0).map(part => segment(...part, total)),
        formatTime(record.seconds.total)),
    ...lanes.map(
        ({name, spans, note, tone}) => lane(
            foreign(name), spans.flatMap(span => segmentsOf(span, total)), foreign(note), tone)),
    make(
        'div', 'lane', make('span'),
        make(
            'small', 'axis',
            ...['0', formatTime(total / 2), formatTime(total)].map(
                time => make('span', '', time)))),
  ];
}

// `summary` is an attempt of the status, or the open one. `record` is undefined if it cannot be
// had.
function drawTimeline(summary, record, showsAll) {
  const again = summary.attempt > 1 ? `, attempt ${summary.attempt}` : '';
  const verdict = summary.status === 'open' ? 'in progress'
                  : summary.status === 'ok'
                      ? `${summary.accepted} of ${counted(summary.selected, 'update')} accepted`
                      : 'failed';
  find('#attempt-title').textContent = `Round ${summary.round}${again}: ${verdict}`;
  const spent = PHASES.filter(phase => summary.seconds[phase] > 0)
                    .map(phase => `${phase} ${formatTime(summary.seconds[phase])}`);
  const note = [
    summary.reason, ...spent, !record && 'its details are not in this page'
  ].filter(Boolean).join(' · ');
  drawIfChanged(find('#attempt-note'), note, () => [note]);

  const lanes = record ? collectLanes(record) : [];
  const shown = showsAll ? lanes : lanes.slice(0, FEW_LANES);
  drawIfChanged(
      find('#timeline'), [summary.index, summary.seconds, shown.length],
      () => record ? drawLanes(record, shown) : []);
  Object.assign(find('#timeline-more'), {
    hidden: lanes.length <= FEW_LANES,
    textContent: showsAll ? 'Show fewer' : `Show all ${counted(lanes.length, 'client')}`,
  });
}
