// Counters, latency and injected faults around the D1 bindings, and the /__dev/ routes that drive them.
// This runs inside workerd, beside the app, and is never part of a deployment.
import { AsyncLocalStorage } from "node:async_hooks";
import * as clock from "./_clock.mjs";
import settingsText from "./_settings.json";

const settings = JSON.parse(settingsText);
const MAX_RECORDED_STATEMENTS = 2000;
const POLL_MS = 5;

const totals = { calls: 0, statements: 0, rows_read: 0, rows_written: 0 };
const inAlarm = new AsyncLocalStorage();
const recorded = new Map(); // SQL text to its number of parameters
let objectRows = 0;
let located = null;
let faults = [];
let waiting = []; // Held calls, and batches that have yet to land late

const { sleep } = clock;
const RING = "https://harness/ring";
if (settings.record) clock.install();

function takeFault(statements) {
  for (const fault of faults) {
    if (fault.times > 0 && statements.some((s) => s.statement.includes(fault.match)) && fault.skip-- <= 0) {
      fault.times--;
      return fault;
    }
  }
}

/** Polls, because a promise cannot be resolved from another request. */
async function hold() {
  const held = {};
  waiting.push(held);
  while (waiting.includes(held)) await sleep(POLL_MS);
}

/** One call to D1. `send` makes it, and returns the result of each statement. */
async function call(binding, statements, send) {
  const counted = !inAlarm.getStore();
  const fault = counted ? takeFault(statements) : undefined;
  if (counted) {
    totals.calls += 1;
    totals.statements += statements.length;
  }
  if (settings.record && recorded.size < MAX_RECORDED_STATEMENTS) {
    for (const { statement, params } of statements) {
      recorded.set(statement, params.length);
    }
  }
  if (settings.latencyMs) await sleep(settings.latencyMs);
  if (fault?.mode === "hold") await hold();
  if (fault?.mode === "late") waiting.push({ binding, statements: statements.map((s) => [s.statement, s.params]) });
  if (fault?.mode === "before" || fault?.mode === "late") throw new Error(fault.message);
  const results = await send();
  for (const result of counted ? results : []) {
    totals.rows_read += result?.meta?.rows_read ?? 0;
    totals.rows_written += result?.meta?.rows_written ?? 0;
  }
  if (fault?.mode === "hold-reply") await hold();
  if (fault?.mode === "after") throw new Error(fault.message);
  return results;
}

class Statement {
  constructor(binding, real) {
    Object.assign(this, { binding, real });
  }
  bind(...values) {
    return new Statement(this.binding, this.real.bind(...values));
  }
  async #alone(method, args) {
    return (await call(this.binding, [this.real], async () => [await this.real[method](...args)]))[0];
  }
  all() {
    return this.#alone("all", []);
  }
  run() {
    return this.#alone("run", []);
  }
  first(...args) {
    return this.#alone("first", args);
  }
  raw(...args) {
    return this.#alone("raw", args);
  }
}

const member = (owner, name) => (name === "constructor" ? owner[name] : (owner[name]?.bind?.(owner) ?? owner[name]));

/** A proxy, so that the SDK still knows the binding by its constructor's name. */
function instrument(binding, database) {
  const own = {
    prepare: (sql) => new Statement(binding, database.prepare(sql)),
    batch(statements) {
      const real = statements.map((statement) => statement.real);
      return call(binding, real, () => database.batch(real));
    },
  };
  return new Proxy(database, { get: (_, name) => (Object.hasOwn(own, name) ? own[name] : member(database, name)) });
}

/** workerd has no jurisdictions. Here every one is the namespace itself, and what was asked for is noted. */
function withJurisdictions(namespace) {
  const jurisdiction = (name) => ({
    getByName(id, options) {
      located = { jurisdiction: name, ...options };
      return namespace.getByName(id, options);
    },
  });
  return new Proxy(namespace, { get: (_, name) => (name === "jurisdiction" ? jurisdiction : member(namespace, name)) });
}

const envs = new WeakMap();

/** The app's env. A request marked as the twin's reaches a second instance of each object, over the same D1. */
export function envFor(env, [request]) {
  if (!envs.has(env)) {
    const plain = Object.fromEntries(Object.entries(env).filter(([name]) => !/^(TWIN_|UNSAFE_EVAL$)/.test(name)));
    for (const name of settings.databases) plain[name] = instrument(name, env[name]);
    const twins = Object.fromEntries(settings.objects.map((name) => [name, env[`TWIN_${name}`]]));
    for (const name of env.SYNC_JURISDICTION ? settings.objects : []) {
      for (const bound of [plain, twins]) bound[name] = withJurisdictions(bound[name]);
    }
    envs.set(env, { plain, twin: { ...plain, ...twins } });
  }
  const isTwin = request instanceof Request && request.headers.get("x-dev-twin") === settings.key;
  return envs.get(env)[isTwin ? "twin" : "plain"];
}

/** Each put, delete and alarm that is set is billed as a row written. */
function countWrites({ storage }) {
  for (const [owner, name] of [[storage.kv, "put"], [storage.kv, "delete"], [storage, "setAlarm"]]) {
    const write = owner[name].bind(owner);
    owner[name] = (...args) => (objectRows++, write(...args));
  }
}

export function prepareObject(ctx) {
  if (!settings.record) return;
  clock.moveAlarms(ctx);
  countWrites(ctx);
}

export function aroundObject(method, [request], ctx, next) {
  if (method === "fetch" && request.url === RING) return clock.ringNow(ctx, () => objectRows--);
  const done = inAlarm.run(method === "alarm", next);
  return method === "alarm" && settings.record ? done.finally(() => clock.countAlarm(ctx)) : done;
}

async function runBatch(database, statements) {
  try {
    return { results: await database.batch(statements.map(([sql, params]) => database.prepare(sql).bind(...params))) };
  } catch (error) {
    return { error: error.message };
  }
}

const controls = {
  sql: ({ binding, statements }, env) => runBatch(env[binding], statements),
  inject: (fault) => faults.push(fault),
  async clock({ ms, binding, partitions }, env) {
    clock.advance(ms);
    for (const name of partitions) await env[binding].getByName(name).fetch(RING);
    return null;
  },
  async call({ binding, partition, headers, body }, env) {
    const sent = { method: "POST", headers, body: Uint8Array.fromBase64(body) };
    const reply = await env[binding].getByName(partition).fetch("https://partition/", sent);
    return { ok: reply.ok, body: (await reply.bytes()).toBase64() };
  },
  objectRows: () => objectRows,
  located: () => located,
  waiting: () => waiting.length,
  async objects({ binding, prefix }, env) {
    const { objects } = await env[binding].list({ prefix });
    return Object.fromEntries(objects.map(({ key, version }) => [key, version]));
  },
  statements: () => [...recorded],
  async release(_, env) {
    const late = waiting.filter((entry) => entry.statements);
    [waiting, faults] = [[], []];
    return Promise.all(late.map(({ binding, statements }) => runBatch(env[binding], statements)));
  },
};

/** Answers a /__dev/ route. */
export function control(request, env, more = {}) {
  const name = new URL(request.url).pathname.slice("/__dev/".length);
  if (name === "d1") return Response.json(totals);
  // The rest can change data, and any web page can send a request to this machine.
  const routes = { ...controls, ...more };
  if (request.headers.get("x-dev-key") !== settings.key || !Object.hasOwn(routes, name)) {
    return new Response("Not found", { status: 404 });
  }
  return request.json().then(async (body) => Response.json(await routes[name](body, env)));
}
