// Runs a Python Worker on the npm build of Pyodide, inside workerd. workerd's own loader downloads its
// interpreter at start; this one needs no network, and enforces the same rules.
// The app is imported at global scope, as on Cloudflare, so workerd refuses I/O and timers there.
import * as workers from "cloudflare:workers";
import * as sockets from "cloudflare:sockets";
import wasm from "./pyodide.asm.wasm";
import stdlib from "./python_stdlib.zip";
import lock from "./pyodide-lock.json";
import files from "./_files.json";
import contents from "./_files.bin";
import glueSource from "./_glue.py.txt";
import rulesSource from "./_import_rules.py.txt";

const ROOT = "/session/metadata";
let phase = "boot";
const entropy = { allowed: 0 };

/** What Pyodide alone gets in place of the real clock, entropy, fetch and WebAssembly compiler. */
function shims() {
  const compile = (bytes) => workers.env.UNSAFE_EVAL.newWasmModule(bytes);
  const link = (module, imports) => ({ module, instance: new WebAssembly.Instance(module, imports) });
  let clock = { at: -1, reads: 0 };
  return {
    WebAssembly: Object.assign(Object.create(WebAssembly), {
      Module: new Proxy(WebAssembly.Module, { construct: (_, [bytes]) => compile(bytes) }),
      compile: async (bytes) => compile(bytes),
      instantiate: async (source, imports) =>
        source instanceof WebAssembly.Module ? link(source, imports).instance : link(compile(source), imports),
      instantiateStreaming: async (_, imports) => link(wasm, imports),
    }),
    fetch: async () => ({ ok: true, arrayBuffer: async () => stdlib }),
    // As on Cloudflare, a call at import gets a fixed value if the SDK has allowed it, and otherwise fails.
    fill(bytes) {
      if (phase === "serve") return crypto.getRandomValues(bytes);
      if (phase === "import" && !entropy.allowed) {
        console.error("Entropy call failed: native code asks for it at import, where Cloudflare has none");
        py._module._dump_traceback();
        throw new Error("Disallowed operation called within global scope");
      }
      entropy.allowed = Math.max(entropy.allowed - 1, 0);
      return bytes.fill(1);
    },
    // As on Cloudflare, time.time() gains 1 ms per read while the real clock stands still.
    now() {
      if (clock.at !== Date.now()) clock = { at: Date.now(), reads: 0 };
      return clock.at + clock.reads++;
    },
  };
}

async function boot() {
  // As on Cloudflare, a zero timeout is a microtask. So is asyncio's call_soon, through MessageChannel.
  const timer = setTimeout.bind(globalThis);
  globalThis.setTimeout = (callback, ms) => (ms ? timer(callback, ms) : (queueMicrotask(callback), 0));
  const { process } = globalThis;
  Object.assign(globalThis, { process: undefined, loaderShims: shims() }); // With `process`, Pyodide assumes Node.
  const { loadPyodide } = await import("./pyodide.mjs");
  const pyodide = await loadPyodide({
    indexURL: "https://pyodide.invalid/",
    lockFileContents: JSON.parse(lock),
    env: { HOME: "/session", PYTHONHASHSEED: "111" },
    createPyodideModule: (await import("./pyodide.asm.mjs")).default,
  });
  Object.assign(globalThis, { process, loaderShims: undefined });
  await pyodide._api.initializeNodeSockFS(sockets.connect);
  return pyodide;
}

const py = await boot();
const flags = { ...Cloudflare.compatibilityFlags };
const imported = [];
const helper = {
  cloudflareWorkersModule: workers,
  cloudflareSocketsModule: sockets,
  workerEntrypoint: workers.WorkerEntrypoint,
  async doAnImport(name) {
    const module = await import(name);
    if (phase === "import") imported.push(module);
    return module;
  },
  // An argument is only lent for the call, so take a reference. Cloudflare does not do this for a Durable Object.
  patchWaitUntil(ctx) {
    if (ctx[Symbol.toStringTag] !== "ExecutionContext" || Object.hasOwn(ctx, "waitUntil")) return;
    const waitUntil = ctx.waitUntil.bind(ctx);
    ctx.waitUntil = (work) => {
      const own = work.copy?.() ?? work;
      waitUntil(Promise.resolve(own).finally(() => own.destroy?.()));
    };
  },
};
py.registerJsModule("_pyodide_entrypoint_helper", helper);
py.registerJsModule("_cloudflare_compat_flags", flags);

/** The file system is given views, since copies would count as the Worker's memory. */
function unpack({ sizes, ...rest }) {
  let at = 0;
  for (const [name, size] of sizes) {
    py.FS.mkdirTree(`${ROOT}/${name}`.replace(/\/[^/]*$/, ""));
    py.FS.writeFile(`${ROOT}/${name}`, new Uint8Array(contents, at, size), { canOwn: true });
    at += size;
  }
  const archive = py.FS.readdir("/lib").find((name) => name.endsWith(".zip"));
  py.FS.writeFile(`/lib/${archive}`, new Uint8Array(stdlib), { canOwn: true });
  return rest;
}

const { entry, wanted } = unpack(JSON.parse(files));
const run = (source) => py.runPython(`${source}\ntypes.SimpleNamespace(**globals())`, { globals: py.toPy({}) });
const { prepare, load, start, construct, call } = run(glueSource);
const rules = run(rulesSource);

function heldByPython() {
  const held = new Set();
  for (let id = 0; id < 4096; id++) {
    try {
      held.add(py._module.__hiwire_get(id));
    } catch {
      held.add(undefined); // A free slot.
    }
  }
  return held;
}

/** A deploy snapshots Python's memory. Of JavaScript objects, only those with a global or module name survive. */
function checkSnapshot(kept) {
  kept.delete(py._api);
  kept.delete(py._api.abortSignalAny);
  const named = new Set([globalThis, helper, flags, ...imported]);
  for (const value of named) {
    kept.delete(value);
    if (!kept.size || named.size > 50000) break;
    const descriptors = ArrayBuffer.isView(value) ? {} : Object.getOwnPropertyDescriptors(value);
    for (const next of [Object.getPrototypeOf(value), ...Object.values(descriptors).map((d) => d.value)]) {
      if (next === Object(next)) named.add(next);
    }
  }
  if (kept.size) {
    throw new Error(`Can't serialize top-level variable: ${[...kept].map((v) => Object.prototype.toString.call(v))}`);
  }
}

rules.take_patches(entropy);
prepare(ROOT);
rules.forbid_entropy();
const before = heldByPython();
phase = "import";
/** The app's entry classes, or why it cannot run. The harness asks, so that it can say so in one line. */
export const loaded = JSON.parse(await load.callPromising(entry, JSON.stringify(wanted)));
if (!loaded.error) checkSnapshot(heldByPython().difference(before));

export const heapBytes = () => py._module.HEAP8.length;

// These get JavaScript's own arguments. Every other method, private ones too, is callable over RPC.
const RAW = {
  WorkerEntrypoint: ["connect"],
  DurableObject: ["connect", "alarm", "webSocketMessage", "webSocketClose", "webSocketError"],
  WorkflowEntrypoint: ["run"],
};

/**
 * The JavaScript class for a Python entry class. `envFor(env, args)` gives the env that Python sees. For a Durable
 * Object, `prepareObject(ctx)` comes before the first call, and `aroundObject(method, args, ctx, next)` runs each.
 */
export function expose(name, { envFor, aroundObject, prepareObject }) {
  const kind = wanted[name];
  const around = kind === "DurableObject" ? aroundObject : (method, args, ctx, next) => next();
  class Exposed extends workers[kind] {
    constructor(ctx, env) {
      super(ctx, env);
      if (kind === "DurableObject") prepareObject(ctx);
      let pending;
      async function invoke(method, args) {
        if (phase !== "serve") {
          phase = "serve";
          rules.end();
          start();
        }
        const instance = await (pending ??= construct.callPromising(name, ctx, envFor(env, args)));
        if (typeof instance[method] !== "function") throw new TypeError(`Method ${method} does not exist`);
        return RAW[kind].includes(method)
          ? instance[method].callWithOptions({ relaxed: true, promising: true }, ...args)
          : call.callPromising(instance, method, ...args);
      }
      return new Proxy(this, {
        get: (self, method) =>
          typeof method === "string" ? (...args) => around(method, args, ctx, () => invoke(method, args)) : self[method],
      });
    }
  }
  // workerd looks at the class to learn which events it handles.
  for (const method of loaded.methods?.[name] ?? []) Exposed.prototype[method] = () => {};
  return Exposed;
}
