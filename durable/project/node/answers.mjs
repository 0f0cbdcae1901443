// Answers questions about a Worker's files with wrangler's own code: one line of JSON for each line of standard input.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { devNull } from "node:os";
import { dirname } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { stripVTControlCharacters } from "node:util";
import { put } from "./jsonc.mjs";

const require = createRequire(`${process.argv[2]}/`);
const part = (name) => import(pathToFileURL(`${process.argv[2]}/@cloudflare/workers-utils/dist/${name}.mjs`));
// The package in which wrangler keeps its reading of configurations. It loads in half the time.
const utils = await part("index");
const localEnv = await part("local-env");
const wrangler = () => require("wrangler");

process.on("SIGINT", () => {}); // The kit decides what an interrupt ends.

function deploysAnother(path) {
  try {
    return utils.findWranglerConfig(dirname(path), { useRedirectIfAvailable: true }).redirected;
  } catch {
    return true; // It lies beside another Worker's configuration, or names a file that is gone.
  }
}

/** As the command line does, this takes CLOUDFLARE_ENV and its like from `.env` too. */
async function read({ cwd, config: file, env }) {
  const args = { config: file ?? undefined, env: env ?? undefined };
  process.chdir(cwd);
  Object.assign(process.env, await localEnv.loadEnv(cwd, args.env).then(({ values }) => values, () => ({})));
  const { rawConfig, configPath } = utils.experimental_readRawConfig(args);
  if (!configPath) return null;
  const raw = structuredClone(rawConfig);
  const { config, diagnostics } = utils.normalizeAndValidateConfig(rawConfig, configPath, configPath, args);
  if (diagnostics.hasErrors()) throw new Error(diagnostics.renderErrors());
  const warnings = diagnostics.hasWarnings() ? [stripVTControlCharacters(diagnostics.renderWarnings())] : [];
  if (deploysAnother(configPath)) {
    warnings.push(`a build tool's .wrangler/deploy/config.json leads \`wrangler deploy\` away from ${configPath}; deploy with --config`);
  }
  return { path: configPath, env: args.env ?? utils.getCloudflareEnv(), config, raw, warnings };
}

const answers = {
  config: read,

  edit: async ({ text, settings }) => settings.reduce((now, [path, value]) => put(require("jsonc-parser"), now, path, value), text),

  /** Only --env chooses among the files of secrets. Under CLOUDFLARE_ENV, `wrangler dev` reads the plain ones. */
  async variables(asked) {
    const { path, config } = await read(asked);
    const [folder, env] = [dirname(path), asked.env || undefined];
    const { unstable_getVarsForDev } = wrangler();
    console.warn = (text) => process.stderr.write(`${stripVTControlCharacters(text).trim()}\n`); // Of a file that it passes over.
    const found = unstable_getVarsForDev(path, undefined, config.vars, env, true, config.secrets);
    const dotEnv = utils.getCloudflareLoadDevVarsFromDotEnv() && localEnv.getEnvPaths(folder, env).some(existsSync);
    return {
      values: Object.fromEntries(Object.entries(found).map(([name, { value }]) => [name, value])),
      // Projects commit `.env` often enough, and `.env.local` by custom never.
      file: localEnv.getDevVarsCandidatePaths(folder, env).find(existsSync) ?? `${folder}/${dotEnv ? ".env.local" : ".dev.vars"}`,
    };
  },

  /** Wrangler's options for miniflare, without what would call out, and each binding with what can be said of it. */
  async local(asked) {
    const { config } = await read(asked);
    const bindings = Object.entries(utils.convertConfigToBindings(config)).map(([name, { type, remote, service, script_name }]) => ({
      name,
      kind: utils.getBindingTypeFriendlyName(type),
      simulated: utils.getBindingLocalSupport(type).startsWith("local"),
      remote: Boolean(remote),
      worker: service ?? script_name ?? null,
    }));
    const hasDatabase = ({ binding, localConnectionString }) =>
      localConnectionString ?? ["CLOUDFLARE", "WRANGLER"].some((maker) => process.env[`${maker}_HYPERDRIVE_LOCAL_CONNECTION_STRING_${binding}`]);
    const offline = { ...config, browser: undefined, hyperdrive: config.hyperdrive.filter(hasDatabase) }; // A browser is a download.
    const options = { envFiles: [devNull], overrides: { enableContainers: false } }; // The caller adds the secrets.
    const { workerOptions } = wrangler().unstable_getMiniflareWorkerOptions(offline, asked.env || undefined, options);
    return { options: { ...workerOptions, name: config.name ?? "worker" }, bindings, registry: utils.getRegistryPath() };
  },
};

function describe({ text, message, location, notes = [] }) {
  const place = location?.file ? `${location.file}, line ${location.line}: ` : "";
  return stripVTControlCharacters([place + (text ?? message), ...notes.map((note) => note.text)].join("\n"));
}

for await (const line of createInterface({ input: process.stdin })) {
  const asked = JSON.parse(line);
  console.log = console.info = console.warn = console.error = () => {};
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, asked.processEnv);
  const answer = await answers[asked.question](asked).then((value) => ({ value }), (error) => ({ error: describe(error) }));
  process.chdir(process.argv[2]); // Windows cannot delete a folder that a process is in.
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
