// Asks a real Express app on loopback. Reads a list of [settings, arrivals] as JSON, and prints for each
// arrival its status, its Retry-After and the least that a limit had remaining.
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const express = require("express");
const { rateLimit } = require("express-rate-limit");

let now, timers;
Date.now = () => now;
globalThis.setInterval = (run, every) => timers.push({ run, every, due: now + every });

function advance(instant) {
  now = instant;
  for (const timer of timers) for (; timer.due <= now; timer.due += timer.every) timer.run();
}

async function play(settings, arrivals) {
  [now, timers] = [arrivals[0][1] - 123, []];
  const app = express().set("trust proxy", 1);
  let least;
  const watched = (options) => [
    rateLimit(options),
    (request, response, next) => ((least = Math.min(least, request.rateLimit?.remaining ?? 0)), next()),
  ];
  new Function("app", "rateLimit", settings)(app, watched);
  const server = app.use((request, response) => response.end()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const target = { host: "127.0.0.1", port: server.address().port, agent: new http.Agent({ keepAlive: true }) };
  const answers = [];
  for (const [key, instant, , path] of arrivals) {
    advance(instant);
    least = Infinity;
    const [response] = await once(http.get({ ...target, path, headers: { "X-Forwarded-For": key } }), "response");
    await once(response.resume(), "end");
    const status = response.statusCode;
    answers.push([status, Number(response.headers["retry-after"] ?? 0), status === 200 ? least : 0]);
  }
  target.agent.destroy();
  server.close();
  return answers;
}

(async () => {
  const played = [];
  for (const each of JSON.parse(fs.readFileSync(0, "utf8"))) played.push(await play(...each));
  console.log(JSON.stringify(played));
})();
