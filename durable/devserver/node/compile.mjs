// Has the loader's own Pyodide compile the modules that FOLDER/sources.json lists, or else its library, into FOLDER.
// Usage: node compile.mjs NODE_MODULES FOLDER
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";

const [nodeModules, folder] = process.argv.slice(2);
const py = await createRequire(`${nodeModules}/`)("pyodide").loadPyodide();
const { compile_library, compile_module } = py.runPython(
  `${readFileSync(new URL("compile.py", import.meta.url), "utf8")}\nimport types; types.SimpleNamespace(**globals())`,
);

const sources = JSON.parse(readFileSync(`${folder}/sources.json`, "utf8"));
if (sources) {
  const compiled = Object.entries(sources).map(([name, path]) => compile_module(name, readFileSync(path, "base64"))?.toJs());
  writeFileSync(`${folder}/modules.json`, JSON.stringify(Object.fromEntries(compiled.filter(Boolean))));
} else {
  writeFileSync(`${folder}/python_stdlib.zip`, compile_library().toJs());
}
