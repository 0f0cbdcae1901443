// The modules of each kind of Worker that serve.mjs starts.
import { readFileSync } from "node:fs";

const module = (type, path, contents) => ({ type, path, contents });
const own = (name) => readFileSync(new URL(name, import.meta.url), "utf8");

const instruments = (settings) => [
  module("ESModule", "_instruments.mjs", own("instruments.mjs")),
  module("ESModule", "_clock.mjs", own("clock.mjs")),
  module("Text", "_settings.json", JSON.stringify(settings)),
];

export const controlModules = () => [
  module("ESModule", "_main.mjs", "export default { fetch: (request, env) => env.APP.fetch(request) };"),
];

export function databaseModules(settings) {
  const main = `
    import { control } from "./_instruments.mjs";
    export const DevRoutes = { fetch: (request, env) => control(request, env) };
    export default { fetch: () => new Response("Not found", { status: 404 }) };`;
  return [module("ESModule", "_main.mjs", main), ...instruments(settings)];
}

/** The loader, Pyodide and the app's files. `wanted` maps class names to kinds, and each of `twinned` is there twice. */
export function pythonModules({ python, nodeModules }, wanted, twinned, settings) {
  const pyodide = (name) => readFileSync(`${nodeModules}/pyodide/${name}`);
  // Pyodide alone gets the loader's clock, entropy, fetch and wasm compiler; the app sees the real ones.
  const shimmed = (name) =>
    "const { WebAssembly, fetch, location, now, fill } = globalThis.loaderShims;" +
    String(pyodide(name)).replaceAll("Date.now()", "now()").replaceAll("crypto.getRandomValues(", "fill(");
  // Of python_modules/, wrangler treats only the SDK's scripts as JavaScript.
  const scriptType = ([name]) => python.scripts[name] ?? (/^python_modules\/workers\/.*\.m?js$/.test(name) && "ESModule");
  const files = Object.entries(python.files);
  const contents = files.filter((file) => !scriptType(file)).map(([name, path]) => [name, readFileSync(path)]);
  const bytecode = Object.entries(JSON.parse(readFileSync(`${python.bytecode}/modules.json`, "utf8")));
  contents.push(...bytecode.map(([name, data]) => [name, Buffer.from(data, "base64")]));
  const sizes = contents.map(([name, data]) => [name, data.length]);
  const exported = [
    ...Object.keys(wanted).map((name) => [name, name === "Default" ? "default" : name]),
    ...[...new Set(twinned)].map((name) => [name, `Twin${name}`]),
  ];
  const main = `
    import { aroundObject, control, envFor, prepareObject } from "./_instruments.mjs";
    import { expose, heapBytes, loaded } from "./_loader.mjs";
    const routes = { heap: heapBytes, loadError: () => loaded.error, loaded: (_, env) => ({ ...loaded, bindings: Object.keys(env) }) };
    export const DevRoutes = { fetch: (request, env) => control(request, env, routes) };
    const hooks = { envFor, aroundObject, prepareObject };
    ${exported
      .map(([name, as], at) => `const c${at} = expose(${JSON.stringify(name)}, hooks); export { c${at} as ${JSON.stringify(as)} };`)
      .join("\n")}`;
  return [
    module("ESModule", "_main.mjs", main),
    module("ESModule", "_loader.mjs", own("loader.mjs")),
    module("Text", "_glue.py.txt", own("glue.py")),
    module("Text", "_import_rules.py.txt", own("import_rules.py")),
    ...["pyodide.mjs", "pyodide.asm.mjs"].map((name) => module("ESModule", name, shimmed(name))),
    module("CompiledWasm", "pyodide.asm.wasm", pyodide("pyodide.asm.wasm")),
    module("Data", "python_stdlib.zip", readFileSync(python.library)),
    module("Text", "pyodide-lock.json", String(pyodide("pyodide-lock.json"))),
    module("Text", "_files.json", JSON.stringify({ entry: python.entry, wanted, sizes })),
    module("Data", "_files.bin", Buffer.concat(contents.map(([, data]) => data))),
    ...files.filter(scriptType).map((file) => module(scriptType(file), file[0], readFileSync(file[1], "utf8"))),
    ...instruments(settings),
  ];
}

const MODULE_TYPES = {
  "application/javascript+module": "ESModule",
  "application/javascript": "CommonJS",
  "application/wasm": "CompiledWasm",
  "application/octet-stream": "Data",
  "text/plain": "Text",
};

/** From the form that `wrangler deploy --outfile` writes, with the main module first. */
export async function bundledModules(path) {
  const bytes = readFileSync(path);
  const boundary = bytes.toString("utf8", 2, bytes.indexOf("\r\n"));
  const form = await new Response(bytes, { headers: { "content-type": `multipart/form-data; boundary=${boundary}` } }).formData();
  const main = JSON.parse(form.get("metadata")).main_module;
  const parts = [...form].filter(([, file]) => MODULE_TYPES[file.type]).sort(([a], [b]) => (b === main) - (a === main));
  return Promise.all(parts.map(async ([name, file]) => module(MODULE_TYPES[file.type], name, await file.bytes())));
}
