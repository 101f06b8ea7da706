// Chooses the vertical scale of a chart.

// A value that is this many times beyond those of the typical curve is outside the scale. A typical
// peak below 1 counts as 1, so that a good accuracy is not off the scale among failed runs.
const OFF_SCALE_FACTOR = 100;
// The scale is logarithmic if a curve reaches this many times the peak of the typical curve.
const LOG_SCALE_FACTOR = 5;

const smallest = values => values.reduce((a, b) => Math.min(a, b), Infinity);
const largest = values => values.reduce((a, b) => Math.max(a, b), -Infinity);
// With a `share` of 0.5 this is the lower median, and with 0 it is the smallest value.
const quantile = (values, share) =>
    values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)];

// `curves` has an array of values for each curve. The scale covers them all, except for values far
// beyond the typical curve, so that one wild curve does not flatten the others. It always covers
// the values in `required`. The typical curve is the curve at the quantile `typical`.
//
// The scale is also logarithmic if the largest value is over 100 times the smallest, as happens to
// a loss under attack.
function rangeOf(curves, required, typical) {
  const peaks = curves.map(values => largest(values.map(Math.abs))).filter(peak => peak > 0);
  const peak = Math.max(1, quantile(peaks, typical) ?? 0);
  const kept = curves.map(values => values.filter(v => Math.abs(v) <= OFF_SCALE_FACTOR * peak))
                   .filter(values => values.length > 0);
  const all = [...kept.flat(), ...required];
  const [min, max] = [smallest(all), largest(all)];
  const needsLog = low => low > 0 && (max > 100 * low || max > LOG_SCALE_FACTOR * peak);
  if (!needsLog(min)) return {min, max, isLog: false};
  // On a logarithmic scale, a tiny value flattens the other curves as much as a huge value does.
  const floor = quantile(kept.map(smallest), typical) / OFF_SCALE_FACTOR;
  const low = smallest([...all.filter(value => value >= floor), ...required]);
  return needsLog(low) ? {min: low, max, isLog: true} : {min, max, isLog: false};
}

// The linear scale halves the values, so that their difference cannot overflow.
function scaleOf(curves, required, typical) {
  const {min, max, isLog} = rangeOf(curves, required, typical);
  const [transform, invert] =
      isLog ? [Math.log, Math.exp] : [value => value / 2, value => value * 2];
  const [from, span] = [transform(min), transform(max) - transform(min)];
  return {
    isLog,
    ticks: span === 0 ? [min] : [min, invert(from + span / 2), max],
    covers: value => value >= min && value <= max,
    // From 0 at the bottom to 1 at the top. A value outside the scale is just beyond that edge.
    share(value) {
      if (!this.covers(value)) return value > max ? 1.06 : -0.035;
      return span === 0 ? 0.5 : (transform(value) - from) / span;
    },
  };
}
