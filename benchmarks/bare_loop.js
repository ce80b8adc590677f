// The least that a JavaScript replay can cost: a Map, and one decision object for each step. Prints seconds.
const text = require("fs").readFileSync(process.argv[2], "utf8");

function best(run) {
  let least = Infinity;
  for (let round = 0; round < 5; round++) {
    const start = process.hrtime.bigint();
    run();
    least = Math.min(least, Number(process.hrtime.bigint() - start) / 1e9);
  }
  return least;
}

let trace;
const parse = best(() => { trace = JSON.parse(text); });
const { limit, period, burst } = trace.fingerprint.spec;
const interval = period / limit, tolerance = interval * burst;

let decisions;
const pass = best(() => {
  const due = new Map();
  decisions = [];
  for (const { key, at, cost } of trace.steps) {
    const from = Math.max(due.get(key) ?? at, at), next = from + interval * cost;
    const allowed = next - tolerance <= at, until = allowed ? next : from;
    if (allowed) due.set(key, next);
    decisions.push({
      allowed,
      limit: burst,
      remaining: Math.floor((tolerance - (until - at)) / interval),
      resetAt: Math.ceil(until),
      retryAfterMs: allowed ? 0 : Math.ceil(next - tolerance - at),
    });
  }
});
console.log(JSON.stringify({ parse, pass, denied: decisions.filter((decision) => !decision.allowed).length }));
