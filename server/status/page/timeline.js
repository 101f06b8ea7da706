// Draws the timeline of one attempt, with a lane for the server and a lane for each client.

const DEFAULT_LANES = 16;
const NO_FAULT = ['outrun', 'stopped', 'stale', 'unimplemented'];

// A fit of an asynchronous round may have begun before the attempt. That part is not drawn.
function segment(kind, start, seconds, total) {
  const part = make('i', kind);
  const left = Math.max(start, 0);
  part.style.left = `${100 * left / total}%`;
  part.style.width = `${100 * Math.max(start + seconds - left, 0) / total}%`;
  part.title = `${kind.split(' ')[0]}: ${formatTime(seconds)}`;
  return part;
}

function colourOf({task, end}) {
  if (end === 'open') return `${task} open`;
  if (end === 'accepted') return task;
  return NO_FAULT.includes(end) ? 'wait' : 'refused';
}

function segmentsOf(span, total) {
  const {task, start, execute, fetch} = span;
  const work = segment(colourOf(span), start, execute, total);
  if (task !== 'fit' || fetch === 0) return [work];
  return [segment('upload', start + execute, fetch, total), work];
}

// Returns the note for a client's lane, and the lane's rank. A lower rank is shown first.
function describeClient(spans, {reason, isExcluded, score, median, staleness}) {
  const fit = spans.findLast(span => span.task === 'fit');
  const open = spans.find(span => span.end === 'open');
  if (open) return {rank: 0, tone: 'active', note: `${open.task} for ${formatTime(open.execute)}`};
  if (fit?.end === 'outrun' || fit?.end === 'stopped') return {rank: 4, note: reason};
  if (reason !== undefined) return {rank: 1, tone: 'bad', note: reason};

  const details = (staleness === undefined ? '' : ` · staleness ${staleness}`) +
                  (score === undefined ? '' : ` · score ${formatNumber(score, 3)}`);
  const isOutlying = score > median && score >= OUTLIER_THRESHOLD * median;
  if (isExcluded || isOutlying) {
    const kind = isExcluded ? 'excluded' : 'outlying';
    return {rank: 2, weight: score, tone: 'warn', note: kind + details};
  }
  const seconds = fit && fit.execute + fit.fetch;
  return {rank: 3, weight: seconds, note: (fit ? formatTime(seconds) : 'accepted') + details};
}

function collectLanes(record) {
  const spansOf = new Map(record.selected.map(name => [name, []]));
  for (const span of record.timeline ?? []) spansOf.get(span.client)?.push(span);
  const reasons = new Map(record.rejected.map(({client, reason}) => [client, reason]));
  const kept = new Set(record.kept);
  const scores = new Map(Object.entries(record.scores ?? {}));
  const staleness = new Map(Object.entries(record.staleness ?? {}));
  const median = [...scores.values()].map(Number).sort((a, b) => a - b)[(scores.size - 1) >> 1];
  const lanes = [];
  for (const [name, spans] of spansOf) {
    const isExcluded = kept.size > 0 && !kept.has(name);
    const facts = {
      reason: reasons.get(name),
      isExcluded,
      score: scores.get(name),
      median,
      staleness: staleness.get(name),
    };
    lanes.push({name, spans, ...describeClient(spans, facts)});
  }
  return lanes.sort((a, b) => a.rank - b.rank || b.weight - a.weight);
}

function lane(name, segments, note, tone) {
  return make('div', 'lane', name, make('div', 'track', ...segments), make('small', tone, note));
}

function drawLanes({seconds}, lanes) {
  const total = seconds.total || 1;
  const phases = [];
  let start = 0;
  for (const phase of PHASES) {
    if (seconds[phase] > 0) phases.push(segment(phase, start, seconds[phase], total));
    start += seconds[phase];
  }
  const clientLane = ({name, spans, note, tone}) =>
      lane(untrusted(name), spans.flatMap(span => segmentsOf(span, total)), untrusted(note), tone);
  const ticks = ['0', formatTime(total / 2), formatTime(total)].map(time => make('span', '', time));
  return [
    lane(make('b', '', 'Server'), phases, formatTime(seconds.total)),
    ...lanes.map(clientLane),
    make('div', 'lane', make('span'), make('small', 'axis', ...ticks)),
  ];
}

function titleOf({round, attempt, status, accepted, selected}) {
  const name = `Round ${round}${attempt > 1 ? `, attempt ${attempt}` : ''}`;
  if (status === 'ok' && selected === 0) return `${name}: the cohort is secret`;
  if (status === 'ok') return `${name}: ${accepted} of ${pluralize(selected, 'update')} accepted`;
  return `${name}: ${status === 'open' ? 'in progress' : 'failed'}`;
}

// `summary` is an entry of the status's `attempts`, or its `open_attempt`. `record` is the
// attempt's full record, or undefined if the page does not have it.
function drawTimeline(summary, record, showsAll) {
  find('#attempt-title').textContent = titleOf(summary);
  const notes = summary.reason ? [summary.reason] : [];
  for (const phase of PHASES) {
    if (summary.seconds[phase] > 0) notes.push(`${phase} ${formatTime(summary.seconds[phase])}`);
  }
  if (!record) notes.push('its details are not in this page');
  drawIfChanged(find('#attempt-note'), notes, () => [notes.join(' · ')]);

  const lanes = record ? collectLanes(record) : [];
  const shown = showsAll ? lanes : lanes.slice(0, DEFAULT_LANES);
  const key = [summary.index, summary.seconds, shown.length];
  drawIfChanged(find('#timeline'), key, () => record ? drawLanes(record, shown) : []);
  Object.assign(find('#timeline-more'), {
    hidden: lanes.length <= DEFAULT_LANES,
    textContent: showsAll ? 'Show fewer' : `Show all ${pluralize(lanes.length, 'client')}`,
  });
}
