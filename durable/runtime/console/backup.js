// Export and import in the browser, in the format of docs/backups.md. The file is held in memory, which bounds it.
import { Failure, get, patiently, send } from "./api.js";
import { counted, save, size } from "./parts.js";
import { decode, encode } from "./vendor-msgpack.js";

const MOST_BYTES = 200_000_000;
const FORMAT = "durable-edge-sync-partition";
const [CHUNK_BYTES, STEP_LINES, STEP_BYTES] = [768 * 1024, 1000, 1_000_000];

const tooLarge = () => new Failure(`The console handles backups of up to ${size(MOST_BYTES)}. Use the durable command for this one.`, 413);
const sha256 = async (bytes) => [...new Uint8Array(await crypto.subtle.digest("SHA-256", bytes))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const mapped = (values, convert) => Object.fromEntries(Object.entries(values).map(([name, value]) => [name, convert(value)]));
const toJson = (value) => (value instanceof Uint8Array ? { base64: toBase64(value) } : Math.abs(value) === Infinity && typeof value === "number" ? { float: value > 0 ? "inf" : "-inf" } : value);
const fromJson = (value) => (value?.base64 != null ? fromBase64(value.base64) : value?.float ? (value.float === "inf" ? Infinity : -Infinity) : value);

const ask = (action, partition, body = {}) =>
  patiently(async () => decode(await (await send(action, { partition }, { method: "POST", headers: { "content-type": "application/msgpack" }, body: encode(body) })).arrayBuffer()));

/** The rows as of one commit: those made while they were read are laid over them. */
async function readRows(partition, schema, progress) {
  const [first, tables] = [await ask("export/mark", partition), new Map()];
  for (const { name } of schema.tables) {
    const rows = tables.set(name, new Map()).get(name);
    for (let page, after = null; (page = await ask("export/rows", partition, { mark: first, name, after })).length; after = page.at(-1)[0]) {
      for (const [id, ...row] of page) rows.set(id, row);
      progress(`Reading ${name}: ${counted(rows.size, "row")}…`);
    }
  }
  const mark = await ask("export/mark", partition);
  if (mark.epoch !== first.epoch || [first, mark].some((each) => each.schema_version !== schema.version)) {
    throw new Failure("The tenant was restored or migrated during the export. Run it again.", 409);
  }
  for (let after = first.seq, changes; after < mark.seq; ) {
    [after, changes] = await ask("export/changes", partition, { mark, after });
    for (const [name, id, ...row] of changes) row[1] ? tables.get(name).set(id, row) : tables.get(name).delete(id);
  }
  return [mark, tables];
}

export async function exportBackup(partition, progress) {
  const [schema, status] = await Promise.all([get("schema"), get("status", { partition })]);
  if (status.bytes + status.blob_bytes > MOST_BYTES) throw tooLarge();
  const [mark, tables] = await readRows(partition, schema, progress);
  const [lines, blobs] = [[], new Set()];
  let [length, rows, missing] = [0, 0, 0];
  const write = (line) => {
    if ((length += lines[lines.push(`${JSON.stringify(line)}\n`) - 1].length) > 2 * MOST_BYTES) throw tooLarge();
  };
  write({ kind: "header", format: FORMAT, version: 1, partition, seq: mark.seq, exported_at: mark.at, schema_version: schema.version, tables: schema.tables });
  for (const { name: table, columns } of schema.tables) {
    for (const [version, values] of tables.get(table).values()) {
      columns.forEach(({ type }, at) => type === "blob_ref" && values[at] && blobs.add(JSON.parse(values[at]).blobId));
      write({ kind: "row", table, version, values: Object.fromEntries(columns.map(({ name }, at) => [name, toJson(values[at])])) });
      rows++;
    }
  }
  const belongs = (record) => (record.seq ? record.seq <= mark.seq && record.status !== "completed" : (record.created_at ?? 0) <= mark.at);
  for (const [name, key] of Object.entries(schema.records)) {
    for (let page, after = null; (page = await ask("export/records", partition, { mark, name, after })).length; after = key.map((each) => page.at(-1)[each])) {
      for (const record of page.filter(belongs)) write({ kind: "record", of: name, values: mapped(record, toJson) });
    }
  }
  for (const id of blobs) {
    progress(`Reading ${counted(blobs.size, "blob")}…`);
    const bytes = await patiently(async () => new Uint8Array(await (await send("blob", { partition, id })).arrayBuffer())).catch((error) => {
      if (error.status !== 404) throw error;
      missing++;
    });
    if (!bytes) continue;
    if (`sha256:${await sha256(bytes)}` !== id) throw new Failure(`The blob ${id} does not have the hash that names it.`, 409);
    write({ kind: "blob", id, size: bytes.length });
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) write({ kind: "chunk", data: toBase64(bytes.subarray(at, at + CHUNK_BYTES)) });
  }
  write({ kind: "end", sha256: await sha256(await new Blob(lines).arrayBuffer()) });
  save(`${partition}.jsonl`, lines);
  return `Exported ${counted(rows, "row")} and ${counted(blobs.size - missing, "blob")}, as of commit ${mark.seq}.${missing ? ` R2 lacks ${counted(missing, "blob")} that rows name.` : ""}`;
}

async function verified(file) {
  if (file.size > 2 * MOST_BYTES) throw tooLarge();
  const bytes = new Uint8Array(await file.arrayBuffer());
  const end = bytes.lastIndexOf(10, -2) + 1;
  const [sum, text] = [await sha256(bytes.subarray(0, end)), new TextDecoder()];
  if (text.decode(bytes.subarray(end)) !== `${JSON.stringify({ kind: "end", sha256: sum })}\n`) {
    throw new Failure("This file is no export, or it was cut short, edited or saved again since. Nothing was changed.", 400);
  }
  return [sum, text.decode(bytes.subarray(0, end)).trimEnd().split("\n")];
}

export async function importBackup(partition, file, progress) {
  const [[sum, [first, ...lines]], schema] = await Promise.all([verified(file), get("schema")]);
  const header = JSON.parse(first);
  if (header.format !== FORMAT || header.version !== 1 || header.schema_version !== schema.version || header.partition !== partition) {
    throw new Failure(`This file is of the tenant “${header.partition}” at schema version ${header.schema_version}. The console takes only this tenant's own, at version ${schema.version}; the durable command takes others. Nothing was changed.`, 400);
  }
  let begun;
  while ((begun = await ask("import/begin", partition, { id: `${sum}/console` })).step < 0) progress("Clearing an earlier import away…");
  let [step, chunk, count, length] = [0, { rows: [], records: {} }, 0, 0];
  async function flush() {
    await ask("import/load", partition, { lock: begun.lock, step: step++, ...chunk });
    [chunk, count, length] = [{ rows: [], records: {} }, 0, 0];
  }
  for (let at = 0; at < lines.length; at++) {
    const line = JSON.parse(lines[at]);
    if (line.kind === "blob") {
      const parts = [];
      while (lines[at + 1] && JSON.parse(lines[at + 1]).kind === "chunk") parts.push(fromBase64(JSON.parse(lines[++at]).data));
      await patiently(() => send("blob", { partition, id: line.id }, { method: "PUT", body: new Blob(parts) }));
      continue;
    }
    if (line.kind === "row") chunk.rows.push([line.table, line.version, mapped(line.values, fromJson)]);
    else (chunk.records[line.of] ??= []).push(mapped(line.values, fromJson));
    if (++count >= STEP_LINES || (length += lines[at].length) >= STEP_BYTES) {
      progress(`Staging: ${Math.floor((100 * at) / lines.length)}%…`);
      await flush();
    }
  }
  await flush();
  progress("Replacing the rows…");
  const closing = { lock: begun.lock, step, seq: header.seq, epoch: crypto.randomUUID().replaceAll("-", "") };
  while ((await ask("import/finish", partition, closing)).next != null);
  return `Imported the backup as of commit ${header.seq}. Its devices bootstrap again.`;
}
