// Draws the top of the page: the run's progress, and what the run is waiting for.

function fact(name, value, detail) {
  return make(
      'div', '', make('dt', '', name),
      make('dd', '', make('b', '', untrusted(value)), make('small', '', untrusted(detail))));
}

function describeWait(status) {
  if (status.waiting_for === null || status.reason !== null) {
    const reason = status.reason ?? (status.state === 'stopped' ? 'stopped by a command' : '');
    return [untrustedInFull(reason.replace(/^./, letter => letter.toUpperCase()))];
  }
  const left = status.seconds_left === null ? '' : `, ${formatTime(status.seconds_left)} left`;
  return [
    'Waiting for ', make('b', '', untrusted(status.waiting_for)),
    make('span', 'quiet', ` · ${formatTime(status.phase_seconds)} so far${left}`)
  ];
}

function listFacts(status, attempts) {
  const clients = Object.values(status.clients);
  const busy = clients.filter(client => client.state === 'busy').length;
  const {best, privacy} = status;
  const steps = status.method.split(', then ').map(step => step.match(/^(.*?)(?: with (.*))?$/s));
  const method = steps.map(([, name]) => name).join(', then ');
  const settings = steps.flatMap(([, , text]) => text ?? []).join('; ');
  const failed = attempts.filter(attempt => attempt.status !== 'ok').length;
  const seconds = attempts.reduce((sum, attempt) => sum + attempt.seconds.total, 0);
  const away = clients.length - status.connected;
  return [
    status.live ? ['Clients', `${status.connected} connected`, `${busy} busy, ${away} away`]
                : ['Clients', clients.length, ''],
    ['Method', method, settings],
    best ? [`Best ${best.figure}`, formatNumber(best.value), `in round ${best.round}`]
         : ['Best', '–', ''],
    ...(privacy ? [[
      'Privacy spent', `ε = ${(Math.ceil(privacy.epsilon * 1000) / 1000).toFixed(3)}`,
      `δ = ${privacy.delta}`
    ]]
                : []),
    ['Time in rounds', formatTime(seconds), failed > 0 ? pluralize(failed, 'failed attempt') : ''],
    ['Back end', status.backend || '–', status.backend_reason],
  ];
}

function drawSummary(status, attempts) {
  let {state} = status;
  if (state === 'running' && status.ending) state = 'stopping';
  if (status.phase === 'idle') state = 'idle';
  find('#state').textContent = state;
  const tone = state === 'complete' && status.warnings.length > 0 ? 'warn' : STATE_TONES[state];
  find('#state').className = `pill ${tone ?? 'warn'}`;
  drawIfChanged(
      find('#warnings'), status.warnings,
      () => status.warnings.map(text => make('p', 'warn', 'Warning: ', untrustedInFull(text))));
  const progress = status.rounds === null
                       ? `${pluralize(status.round, 'round')} done`
                       : `${status.round} of ${pluralize(status.rounds, 'round')} done`;
  drawIfChanged(find('#progress'), progress, () => [progress]);
  document.title = `${progress} · fedagg`;
  const percent = Math.min(100, 100 * status.round / (status.rounds ?? Infinity));
  find('#bar').ariaValueNow = percent.toFixed();
  find('#bar i').style.width = `${percent}%`;
  drawIfChanged(
      find('#waiting'), [status.waiting_for, status.reason, status.state, status.phase_seconds],
      () => describeWait(status));
  const facts = listFacts(status, attempts);
  drawIfChanged(find('#facts'), facts, () => facts.map(parts => fact(...parts)));
}
