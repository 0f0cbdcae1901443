// Starts miniflare. The first line of standard input holds the settings, and later lines are commands.
// Each gets one line of JSON on standard output. The server stops when standard input closes.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { bundledModules, controlModules, databaseModules, pythonModules } from "./modules.mjs";

const { Miniflare, convertV4MiniflareOptions } = createRequire(`${process.argv[2]}/`)("miniflare");
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const first = await lines.next();
if (first.done) process.exit(0);
const config = { ...JSON.parse(first.value), nodeModules: process.argv[2] };
const { worker, python, others } = config;

const reply = (value) => console.log(JSON.stringify(value));

/** Python sees the uploaded files under one root. A traceback should name the files that the user edits. */
const withRealPaths = (text, quote = String) =>
  text.replace(/\/session\/metadata\/([^"\\\n]+)/g, (path, name) => (python?.files[name] ? quote(python.files[name]) : path));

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

const isOwn = ({ scriptName }) => [undefined, worker.name].includes(scriptName);
const objects = Object.entries(worker.durableObjects ?? {}).filter(([, object]) => isOwn(object));
const durableObjects = { ...worker.durableObjects };
for (const [binding, { className, useSQLite = true }] of objects) {
  for (const [name, exported] of [[binding, className], [`TWIN_${binding}`, `Twin${className}`]]) {
    // The first release kept local objects under this name, not under wrangler's.
    const unsafeUniqueKey = existsSync(`${config.state}/do/app-${exported}`) ? `app-${exported}` : undefined;
    durableObjects[name] = { className: exported, useSQLite, unsafeUniqueKey };
  }
}

/** The classes that the configurations ask of the Python Worker, each with its kind. */
const wanted = { Default: "WorkerEntrypoint" };
for (const { className } of [...objects.map(([, object]) => object), ...(worker.additionalUnboundDurableObjects ?? [])]) {
  wanted[className] = "DurableObject";
}
for (const { className } of Object.values(worker.workflows ?? {}).filter(isOwn)) wanted[className] = "WorkflowEntrypoint";
for (const className of Object.keys(worker.workflowExports ?? {})) wanted[className] = "WorkflowEntrypoint";
for (const { name, entrypoint } of [worker, ...others].flatMap((each) => Object.values(each.serviceBindings ?? {}))) {
  if (name === worker.name && entrypoint && entrypoint !== "default") wanted[entrypoint] = "WorkerEntrypoint";
}

const settings = { ...config.instruments, databases: Object.keys(worker.d1Databases), objects: objects.map(([name]) => name) };
// Those flags would make workerd download its own Python. Of the flags that they imply, the SDK reads one.
const implied = worker.compatibilityDate >= "2026-02-25" ? ["python_workflows_implicit_dependencies"] : [];
const given = (worker.compatibilityFlags ?? []).filter((flag) => !/python_workers/.test(flag));
const flags = [...given, ...["nodejs_als", ...implied].filter((flag) => !given.some((each) => each.endsWith(flag)))];
const built = await Promise.all(others.map(({ bundle }) => bundledModules(bundle)));
// Tests run side by side, so their Workers get no fixed ports.
const portless = config.instruments.record ? { connectHandlers: undefined } : {};

const options = () =>
  convertV4MiniflareOptions({
    cf: false,
    telemetry: { enabled: false },
    host: "127.0.0.1",
    port: config.port,
    inspectorPort: config.inspector ? 0 : undefined,
    resourcePersistencePath: config.state,
    unsafeDevRegistryPath: config.registry,
    unsafeTriggerHandlers: true,
    handleStructuredLogs: ({ message }) => console.error(readable(message)),
    workers: [
      {
        ...worker,
        ...portless,
        compatibilityFlags: flags,
        unsafeEvalBinding: "UNSAFE_EVAL",
        durableObjects,
        modulesRules: undefined,
        modulesRoot: worker.rootPath,
        modules: python
          ? pythonModules(config, wanted, objects.map(([, object]) => object.className), settings)
          : databaseModules(settings),
      },
      // A Worker of its own takes /__dev/, which the app's static assets would otherwise answer.
      {
        name: "durable-dev-routes",
        compatibilityDate: worker.compatibilityDate,
        routes: ["*/__dev/*"],
        serviceBindings: { APP: { name: worker.name, entrypoint: "DevRoutes" } },
        unsafeRegisterWorker: false,
        modules: controlModules(),
      },
      ...others.map(({ bundle, modulesRules, ...other }, at) => ({
        ...other,
        ...portless,
        modulesRoot: other.rootPath,
        modules: built[at],
        unsafeDirectSockets: [{ host: "127.0.0.1", port: 0 }],
      })),
    ],
  });

let miniflare;
const stop = async (code) => {
  await miniflare?.dispose().catch(() => {});
  process.exit(code);
};
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, () => stop(0));

async function askLoader() {
  const request = { method: "POST", body: "null", headers: { "x-dev-key": settings.key } };
  return (await miniflare.dispatchFetch("http://localhost/__dev/loaded", request)).json();
}

try {
  miniflare = new Miniflare(options());
  await miniflare.ready;
  let loaded = python && (await askLoader());
  // Only the running module can say which entrypoints it has for Workers that are not here.
  const more = Object.entries(loaded?.classes ?? {}).filter(([name, kind]) => kind === "WorkerEntrypoint" && !wanted[name]);
  if (more.length && !config.instruments.record) {
    Object.assign(wanted, Object.fromEntries(more));
    await miniflare.setOptions(options());
    loaded = await askLoader();
  }
  const urls = others.map(async ({ name }) => [name, (await miniflare.unsafeGetDirectURL(name)).origin]);
  reply({
    url: (await miniflare.ready).origin,
    inspector: config.inspector ? new URL(`/core:user:${worker.name}`, await miniflare.getInspectorURL()) : null,
    others: Object.fromEntries(await Promise.all(urls)),
    loaded,
  });
} catch (error) {
  reply({ error: withRealPaths(error.message) });
  await stop(1);
}
for await (const line of lines) {
  const { className, name, webSockets } = JSON.parse(line);
  await miniflare.unsafeEvictDurableObject(worker.name, className, { name, webSockets }).then(
    () => reply({}),
    (error) => reply({ error: error.message }),
  );
}
await stop(0);
