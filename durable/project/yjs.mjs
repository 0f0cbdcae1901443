// The source of the bundle that durable/runtime/yjs.py calls.
//
// Yjs trusts an update. It keeps a struct that waits for another unchecked, and throws when that one arrives. So it is
// given only structs that a Yjs could have written, and none that overlaps what the document has.
import { writeVarUint } from "lib0/encoding";
import { setIfUndefined } from "lib0/map";
import * as Y from "yjs";

const MAX_CLOCK = 2 ** 32;
/** Yjs reads values and deletes shared types by recursion, so a deeper one could overflow the stack of a later merge. */
const MAX_DEPTH = 500;

/** The merged state, or null for an update that is refused. A thrown error would pass for a platform fault. */
export function merge(storedBytes, pushedBytes) {
  return attempt(() => {
    const [stored, pushed] = [storedBytes, pushedBytes].map(read);
    if (pushed.isFlawed && !mayEchoAFlaw(pushed, pushedBytes)) return null;
    // What waits in the stored state may prove too deep only now, which is no fault of the pushed update.
    return attempt(() => combine(stored, pushed, true)) ?? combine(stored, pushed, false);
  });
}

function attempt(work) {
  try {
    return work();
  } catch (error) {
    if (/allocation failed|out of memory/i.test(error.message)) throw error;
    return null;
  }
}

/** A client that has pulled a flawed state sends the flaw back beside its own edit, in an update that Yjs can load. */
function mayEchoAFlaw({ structs, deletes }, bytes) {
  Y.applyUpdate(new Y.Doc(), bytes);
  return structs.length + deletes.length > 0;
}

/** An update's sound structs and deleted ranges, and whether it has others. */
function read(bytes) {
  const { structs: all, ds } = Y.decodeUpdate(bytes.length ? bytes : new Uint8Array(2));
  const written = all.filter((struct) => !(struct instanceof Y.Skip));
  const ranges = [...ds.clients].flatMap(([client, list]) => list.map(({ clock, len }) => ({ client, clock, len })));
  const [structs, deletes] = [written.filter(isSound), ranges.filter(({ clock, len }) => isRange(clock, len))];
  return { structs, deletes, isFlawed: structs.length < written.length || deletes.length < ranges.length };
}

const isRange = (clock, length) => length > 0 && clock + length <= MAX_CLOCK;
const end = (struct) => struct.id.clock + struct.length;

function isSound({ id, length, origin, rightOrigin, parent, content }) {
  const canPrecede = (other) =>
    !(other instanceof Y.ID) ||
    (Number.isSafeInteger(other.client) && other.clock < (other.client === id.client ? id.clock : MAX_CLOCK));
  return (
    Number.isSafeInteger(id.client) &&
    isRange(id.clock, length) &&
    [origin, rightOrigin, parent].every(canPrecede) &&
    (!(content instanceof Y.ContentDoc) || typeof content.doc.guid === "string")
  );
}

function combine(stored, pushed, keepWaiting) {
  const doc = new Y.Doc();
  try {
    const isNew = (struct) => end(struct) > Y.getState(doc.store, struct.id.client);
    apply(doc, stored.structs, stored.deletes);
    doc.store.pendingStructs = null;
    const added = pushed.structs.filter(isNew);
    if (!added.every(hasShallowValues)) return null;
    const known = Y.decodeStateVector(Y.encodeStateVector(doc));
    apply(doc, keepWaiting ? added.concat(stored.structs.filter(isNew)) : added, pushed.deletes);
    const isOld = ({ id }) => id.clock < (known.get(id.client) ?? 0);
    return structsOf(doc).every((each) => isOld(each) || isShallowType(each)) ? Y.encodeStateAsUpdate(doc) : null;
  } finally {
    doc.destroy();
  }
}

const structsOf = (doc) => [...doc.store.clients.values()].flat();

function apply(doc, structs, deletes) {
  doc.transact((transaction) => {
    Y.applyUpdate(doc, encode(doc, structs, deletes));
    // Splitting a map's entry leaves a replaced value undeleted, and Yjs throws when it collects that map.
    for (const item of structsOf(doc)) {
      if (!item.deleted && item.parentSub !== null && item.right !== null) item.delete(transaction);
    }
  });
}

function hasShallowValues({ content }) {
  const fits = (value, room) =>
    Object(value) !== value ||
    ArrayBuffer.isView(value) ||
    (room > 0 && Object.values(value).every((inner) => fits(inner, room - 1)));
  return !content || (content.arr ?? [content.embed, content.value, content.opts]).every((v) => fits(v, MAX_DEPTH));
}

function isShallowType(struct) {
  let item = struct.content instanceof Y.ContentType ? struct : null;
  for (let depth = 0; item && depth < MAX_DEPTH; depth++) item = item.parent._item;
  return !item;
}

/**
 * An update of the parts that `doc` lacks. Of structs that claim one id, the one that starts first wins, and then the
 * one listed first. Yjs would link the rest of a partly known struct into one list and give it the parent of another.
 */
function encode(doc, structs, deletes) {
  const encoder = new Y.UpdateEncoderV1();
  const write = (...numbers) => numbers.forEach((number) => writeVarUint(encoder.restEncoder, number));
  const clients = groupBy(structs, (struct) => struct.id.client);
  write(clients.size);
  for (const [client, own] of clients) {
    const parts = [];
    let start = null;
    let clock = Y.getState(doc.store, client);
    for (const struct of own.sort((a, b) => a.id.clock - b.id.clock)) {
      if (end(struct) <= clock) continue;
      const gap = struct.id.clock - clock;
      if (gap > 0 && parts.length) parts.push([new Y.Skip(Y.createID(client, clock), gap), 0]);
      start ??= Math.max(clock, struct.id.clock);
      parts.push([struct, Math.max(-gap, 0)]);
      clock = end(struct);
    }
    write(parts.length, client, start);
    for (const [struct, offset] of parts) struct.write(encoder, offset);
  }
  const deleted = groupBy(deletes, (range) => range.client);
  write(deleted.size);
  for (const [client, ranges] of deleted) {
    write(client, ranges.length);
    for (const { clock, len } of ranges) write(clock, len);
  }
  return encoder.toUint8Array();
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) setIfUndefined(groups, keyOf(item), () => []).push(item);
  return groups;
}
