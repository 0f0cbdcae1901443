// A clock that tests can set ahead. The time, timers and alarms of the app all follow it.
const POLL_MS = 20;
const realNow = Date.now.bind(Date);
const [realTimeout, realClear] = [setTimeout.bind(globalThis), clearTimeout.bind(globalThis)];

let aheadMs = 0;
const polling = new Map(); // A timer's first id to its present one
const rung = new Map(); // An object's id to the number of its alarms that have ended

export const sleep = (ms) => new Promise((resolve) => realTimeout(resolve, ms));

/** A long timer polls, because it cannot be fired from the request that moves the clock. */
function timeout(callback, ms, ...args) {
  if (!(ms > POLL_MS)) return realTimeout(callback, ms, ...args);
  const due = Date.now() + ms;
  function check() {
    if (Date.now() < due) return polling.set(id, realTimeout(check, Math.min(due - Date.now(), POLL_MS)));
    polling.delete(id);
    callback(...args);
  }
  const id = realTimeout(check, POLL_MS);
  return id;
}

export function install() {
  Date.now = () => realNow() + aheadMs;
  globalThis.setTimeout = timeout;
  globalThis.clearTimeout = (id) => (realClear(polling.get(id) ?? id), void polling.delete(id));
}

export function moveAlarms({ storage }) {
  const setAlarm = storage.setAlarm.bind(storage);
  storage.setAlarm = (at, ...rest) => setAlarm(Math.max(at - aheadMs, 1), ...rest);
}

export const countAlarm = ({ id }) => rung.set(String(id), (rung.get(String(id)) ?? 0) + 1);

/** Runs inside an object. Its alarm was set by the clock as it was, so it rings now, and is set again. */
export async function ringNow({ id, storage }, onSet) {
  const before = rung.get(String(id));
  if ((await storage.getAlarm()) !== null) {
    onSet();
    await storage.setAlarm(Date.now());
    while (rung.get(String(id)) === before) await sleep(5);
  }
  return new Response(null);
}

export const advance = (ms) => (aheadMs += ms);
