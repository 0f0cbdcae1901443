// Starts miniflare. The first line of standard input holds the settings, and later lines are commands.
// Each gets one line of JSON on standard output. The server stops when standard input closes.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const NAME = "app";
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const config = JSON.parse((await lines.next()).value);
const require = createRequire(`${config.nodeModules}/`);
const { Miniflare, convertV4MiniflareOptions } = require("miniflare");

const module = (type, path, contents) => ({ type, path, contents });
const own = (name) => readFileSync(new URL(name, import.meta.url), "utf8");
const pyodide = (name) => readFileSync(`${config.nodeModules}/pyodide/${name}`);
const reply = (value) => console.log(JSON.stringify(value));

/** Pyodide alone gets the loader's clock, entropy, fetch and wasm compiler; the app sees the real ones. */
const shimmed = (name) =>
  "const { WebAssembly, fetch, location, now, fill } = globalThis.loaderShims;" +
  String(pyodide(name)).replaceAll("Date.now()", "now()").replaceAll("crypto.getRandomValues(", "fill(");

/** Python sees the uploaded files under one root. A traceback should name the files that the user edits. */
const withRealPaths = (text, quote = String) =>
  text.replace(/\/session\/metadata\/([^"\\\n]+)/g, (path, name) => (config.files?.[name] ? quote(config.files[name]) : path));

/** On the dev server, an event's traceback follows its line as plain text. */
function readable(message) {
  if (!message.includes("/session/metadata/")) return message;
  try {
    const { traceback, ...event } = JSON.parse(withRealPaths(message, (path) => JSON.stringify(path).slice(1, -1)));
    if (config.instruments.record || !traceback) return JSON.stringify({ ...event, traceback });
    return `${JSON.stringify(event)}\n${traceback.trimEnd().replace(/[^\P{Cc}\n]/gu, "?").replace(/^/gm, "  ")}`;
  } catch {
    return withRealPaths(message);
  }
}

function appModules() {
  // Of python_modules/, wrangler treats only the SDK's scripts as JavaScript.
  const isScript = ([name]) => /^python_modules\/workers\/.*\.m?js$/.test(name);
  const files = Object.entries(config.files);
  const contents = files.filter((file) => !isScript(file)).map(([name, path]) => [name, readFileSync(path, "base64")]);
  contents.push(...Object.entries(JSON.parse(readFileSync(`${config.bytecode}/modules.json`, "utf8"))));
  const classes = [...new Set(Object.values(config.objects))];
  const main = `
    import { aroundObject, control, envFor, prepareObject } from "./_instruments.mjs";
    import { expose, heapBytes, loadError } from "./_loader.mjs";
    const around = (method, [request], ctx, next, env) =>
      (method === "fetch" && control(request, env, { heap: heapBytes, loadError: () => loadError })) || next();
    const object = (name) => expose(name, { envFor, around: aroundObject, prepare: prepareObject });
    export default expose("Default", { envFor, around });
    ${classes.map((name) => `export const ${name} = object("${name}"), Twin${name} = object("${name}");`).join("\n")}`;
  return [
    module("ESModule", "_main.mjs", main),
    module("ESModule", "_loader.mjs", own("loader.mjs")),
    module("Text", "_glue.py.txt", own("glue.py")),
    ...["pyodide.mjs", "pyodide.asm.mjs"].map((name) => module("ESModule", name, shimmed(name))),
    module("CompiledWasm", "pyodide.asm.wasm", pyodide("pyodide.asm.wasm")),
    module("Data", "python_stdlib.zip", readFileSync(`${config.bytecode}/python_stdlib.zip`)),
    module("Text", "pyodide-lock.json", String(pyodide("pyodide-lock.json"))),
    module("Text", "_files.json", JSON.stringify({ entry: config.entry, classes, contents: Object.fromEntries(contents) })),
    ...files.filter(isScript).map(([name, path]) => module("ESModule", name, readFileSync(path, "utf8"))),
  ];
}

const withoutApp = `import { control } from "./_instruments.mjs";
  export default { fetch: (request, env) => control(request, env) ?? new Response("Not found", { status: 404 }) };`;
const settings = { ...config.instruments, databases: Object.keys(config.databases), objects: Object.keys(config.objects) };
const durableObjects = Object.entries(config.objects).flatMap(([binding, className]) => [
  [binding, { className, useSQLite: true }],
  [`TWIN_${binding}`, { className: `Twin${className}`, useSQLite: true }],
]);

const miniflare = new Miniflare(
  convertV4MiniflareOptions({
    name: NAME,
    cf: false,
    telemetry: { enabled: false },
    host: "127.0.0.1",
    port: config.port,
    inspectorPort: config.inspector ? 0 : undefined,
    resourcePersistencePath: config.state,
    compatibilityDate: config.compatibilityDate,
    compatibilityFlags: ["nodejs_als"],
    unsafeEvalBinding: "UNSAFE_EVAL",
    bindings: config.variables,
    d1Databases: config.databases,
    r2Buckets: config.buckets,
    durableObjects: Object.fromEntries(durableObjects),
    handleStructuredLogs: ({ message }) => console.error(readable(message)),
    modules: [
      ...(config.entry ? appModules() : [module("ESModule", "_main.mjs", withoutApp)]),
      module("ESModule", "_instruments.mjs", own("instruments.mjs")),
      module("ESModule", "_clock.mjs", own("clock.mjs")),
      module("Text", "_settings.json", JSON.stringify(settings)),
    ],
  }),
);

const stop = (code) => miniflare.dispose().catch(() => {}).finally(() => process.exit(code));
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, () => stop(0));

try {
  const { origin } = await miniflare.ready;
  reply({ url: origin, inspector: config.inspector ? new URL(`/core:user:${NAME}`, await miniflare.getInspectorURL()) : null });
} catch (error) {
  reply({ error: withRealPaths(error.message) });
  await stop(1);
}
for await (const line of lines) {
  const { className, name, webSockets } = JSON.parse(line);
  await miniflare.unsafeEvictDurableObject(NAME, className, { name, webSockets }).then(
    () => reply({}),
    (error) => reply({ error: error.message }),
  );
}
await stop(0);
