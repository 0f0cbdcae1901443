// The source of the bundle that durable/runtime/yjs.py calls.
//
// Yjs trusts an update. It keeps a struct that waits for another unchecked, and throws when that one arrives. So it is
// given only structs that a Yjs could have written, and none that overlaps what the document has.
//
// A few bytes of an update can ask for much memory. So each part is paid for before more is built, and a merge ends
// when its room is spent. What the document already has is dropped as it is read, and costs nothing.
import * as decoding from "lib0/decoding";
import { encode as encoded, writeAny, writeVarUint } from "lib0/encoding";
import { setIfUndefined } from "lib0/map";
import * as Y from "yjs-internals";

const MAX_CLOCK = 2 ** 32;
/** Yjs reads values and deletes shared types by recursion, so a deeper one could overflow the stack of a later merge. */
const MAX_DEPTH = 500;

/** The most bytes that each part takes, as measured under Node, whose pointers have the full eight bytes. */
const COST = {
  byte: 8,
  item: 350,
  gap: 220,
  range: 130,
  client: 600,
  section: 150,
  entry: 80,
  type: 550,
  subdocument: 2200,
  value: 16,
  string: 24,
  list: 170,
  object: 56,
  key: 170,
  buffer: 250,
};
/** By lib0's tag. */
const [BUFFER, LIST, OBJECT, STRING] = [116, 117, 118, 119];
const VALUE_COST = { [BUFFER]: COST.buffer, [LIST]: COST.list, [OBJECT]: COST.object, [STRING]: COST.string };
/** By the kind of a struct's content. */
const [JSONS, BINARY, TYPE, VALUES, DOC] = [2, 3, 7, 8, 9];
const CONTENT_COST = {
  [JSONS]: COST.list,
  [BINARY]: COST.buffer,
  [TYPE]: COST.type,
  [VALUES]: COST.list,
  [DOC]: COST.subdocument,
};
/** The share of the room that only deletions may use, so that a full document can be cut down. */
const RESERVE = 1 / 16;

class TooLarge extends Error {}

/** The bytes that the running merge may still take. */
let room = 0;

function spend(bytes) {
  if ((room -= bytes) < 0) throw new TooLarge();
}

/**
 * The merged state, null for an update that is refused, or false if it would take more than `mostBytes`. A thrown error
 * would pass for a platform fault.
 */
export function merge(mostBytes, stored, pushed) {
  const within = (work, ...more) => {
    room = mostBytes - 2 * Math.max(stored.length, pushed.length);
    return attempt(() => work(pushed, ...more));
  };
  const reserve = mostBytes * RESERVE;
  // What waits in the stored state may prove too deep only now, which is no fault of the pushed update.
  return within(isFit) && (within(combine, stored, reserve, true) ?? within(combine, stored, reserve, false));
}

function attempt(work) {
  try {
    return work();
  } catch (error) {
    if (/allocation failed|out of memory/i.test(error.message)) throw error;
    return error instanceof TooLarge ? false : null;
  }
}

/** A client that has pulled a flawed state sends the flaw back beside its own edit, in an update that Yjs can load. */
function isFit(bytes) {
  const found = new Set();
  read(bytes, (part) => void (part instanceof Y.Skip || found.add(isSound(part))));
  if (!found.has(false)) return true;
  read(bytes, () => true); // To pay for all of it.
  Y.applyUpdate(new Y.Doc(), bytes);
  return found.has(true) || null;
}

/** The structs and deleted ranges that are wanted, paid for. The others get their room back. */
function read(bytes, isWanted) {
  const decoder = new PayingDecoder(decoding.createDecoder(bytes.length ? bytes : new Uint8Array(2)));
  const [rest, parts, seen] = [decoder.restDecoder, [], new Set()];
  const number = () => decoding.readVarUint(rest);
  const once = (name, cost) => (seen.has(name) ? 0 : (seen.add(name), cost));
  let [roomBefore, start] = [room, 0];
  const take = (part, cost) => {
    if (isWanted(part)) {
      const root = typeof part.parent === "string" ? once(part.parent, COST.type + COST.client) : 0;
      spend(cost + root + once(part.id.client, COST.client) + COST.byte * (rest.pos - start));
      parts.push(part);
    } else room = roomBefore;
    [roomBefore, start] = [room, rest.pos];
  };
  for (const reader = new Y.LazyStructReader(decoder, false); reader.curr; reader.next()) {
    const struct = reader.curr;
    take(struct, struct instanceof Y.Item ? COST.item + (struct.parentSub === null ? 0 : COST.entry) : COST.gap);
  }
  for (let clients = number(); clients > 0; clients--) {
    for (let client = number(), ranges = number(); ranges > 0; ranges--) {
      take(new Range(Y.createID(client, number()), number()), COST.range);
    }
  }
  return parts;
}

class Range {
  constructor(id, length) {
    this.id = id;
    this.length = length;
  }
}

/** Pays for a struct's content before it is built. */
class PayingDecoder extends Y.UpdateDecoderV1 {
  readClient() {
    spend(COST.section);
    return super.readClient();
  }

  readInfo() {
    const info = super.readInfo();
    [this.kind, this.isInJson] = [info & 31, false];
    spend(CONTENT_COST[this.kind] ?? 0);
    return info;
  }

  readLen() {
    this.isInJson = this.kind === JSONS;
    return super.readLen();
  }

  readString() {
    const text = super.readString();
    if (this.isInJson) parse(text === "undefined" ? "null" : text);
    return text;
  }

  readJSON() {
    return parse(super.readString());
  }

  readAny() {
    payForValue(decoding.clone(this.restDecoder));
    const value = super.readAny();
    // Yjs spreads a subdocument's options, which makes a property of each character or byte.
    if (this.kind === DOC && value?.length > 0) spend(COST.key * value.length);
    return value;
  }
}

/** The value is paid for in lib0's encoding, which Yjs gives it while its struct waits for another. */
function parse(json) {
  const before = room;
  for (const char of json) if ("[{:,".includes(char)) spend(COST.key / 2);
  const value = JSON.parse(json);
  const bytes = encoded((encoder) => writeAny(encoder, value));
  room = before;
  spend(COST.byte * bytes.length);
  payForValue(decoding.createDecoder(bytes));
  return value;
}

function payForValue(decoder) {
  const tag = decoding.peekUint8(decoder);
  spend(COST.value + (VALUE_COST[tag] ?? 0));
  if (tag !== LIST && tag !== OBJECT) return void decoding.readAny(decoder);
  decoding.skip8(decoder);
  for (let count = decoding.readVarUint(decoder), slots = 0; count > 0; count--) {
    if (tag === OBJECT) {
      // V8 keeps keys that are small numbers in an array, gaps and all, with half as much again to spare.
      const index = Number(decoding.readVarString(decoder));
      const gap = index > slots && index < 5000 ? index - slots : 0;
      slots += gap;
      spend(COST.key + 14 * gap);
    }
    payForValue(decoder);
  }
}

// Insertions and deletions split the structs that they fall in. Only Yjs finds out which, so it pays as it goes.
for (const { prototype } of [Y.ContentString, Y.ContentDeleted, Y.ContentAny, Y.ContentJSON]) {
  const { splice, mergeWith } = prototype;
  prototype.splice = function (offset) {
    const copied = this.str?.codePointAt(offset - 1) > 0xffff ? this.str.length : 0; // To mend a surrogate pair.
    spend(COST.item + COST.range + (this.arr ? COST.list : 0) + 2 * copied);
    return splice.call(this, offset);
  };
  // Yjs joins a run of structs from the right, and would hold a copy of the values for each until it is done.
  prototype.mergeWith = function (right) {
    const isMerged = mergeWith.call(this, right);
    if (isMerged && right.arr) right.arr = [];
    return isMerged;
  };
}

const end = (struct) => struct.id.clock + struct.length;

function isSound({ id, length, origin, rightOrigin, parent, content }) {
  const canPrecede = (other) =>
    !(other instanceof Y.ID) ||
    (Number.isSafeInteger(other.client) && other.clock < (other.client === id.client ? id.clock : MAX_CLOCK));
  return (
    Number.isSafeInteger(id.client) &&
    length > 0 &&
    id.clock + length <= MAX_CLOCK &&
    [origin, rightOrigin, parent].every(canPrecede) &&
    (!(content instanceof Y.ContentDoc) || typeof content.doc.guid === "string")
  );
}

function combine(pushed, stored, reserve, keepWaiting) {
  const doc = new Y.Doc();
  const whole = room;
  const lacking = (bytes) => read(bytes, (part) => !(part instanceof Y.Skip) && isSound(part) && isNew(doc, part));
  // Each of these returns only bytes, so that what it has read can be freed before Yjs builds it again.
  const old = () => encode(doc, lacking(stored));
  const added = (waits) => {
    const left = room;
    room = whole; // What waits has been paid for with the rest of the stored state.
    const waiting = waits ? lacking(stored).filter(isStruct) : [];
    room = left;
    const parts = lacking(pushed);
    if (parts.some(isStruct)) spend(reserve);
    return parts.every(hasShallowValues) ? encode(doc, parts.concat(waiting)) : null;
  };
  apply(doc, old());
  const waits = keepWaiting && doc.store.pendingStructs !== null;
  doc.store.pendingStructs = null;
  const [known, update] = [Y.getStateVector(doc.store), added(waits)];
  if (!update) return null;
  apply(doc, update);
  const isOld = ({ id }) => id.clock < (known.get(id.client) ?? 0);
  return structsOf(doc).every((each) => isOld(each) || isShallowType(each)) ? Y.encodeStateAsUpdate(doc) : null;
}

const isStruct = (part) => !(part instanceof Range);
const structsOf = (doc) => [...doc.store.clients.values()].flat();

function isNew({ store }, part) {
  if (end(part) > Y.getState(store, part.id.client)) return true;
  if (isStruct(part)) return false;
  const structs = store.clients.get(part.id.client);
  let at = Y.findIndexSS(structs, part.id.clock);
  while (structs[at].deleted && end(structs[at]) < end(part)) at++;
  return !structs[at].deleted;
}

function apply(doc, update) {
  doc.transact((transaction) => {
    Y.applyUpdate(doc, update);
    // Splitting a map's entry leaves a replaced value undeleted, and Yjs throws when it collects that map.
    for (const item of structsOf(doc)) {
      if (!item.deleted && item.parentSub !== null && item.right !== null) item.delete(transaction);
    }
    // Yjs would list an event for each changed type under each of its ancestors. Only a text's has an effect.
    const isFormatted = (type) => type instanceof Y.YText && type._hasFormatting && !type._item.deleted;
    transaction._needFormattingCleanup = [...transaction.changed.keys()].some(isFormatted);
    transaction.changed.clear();
    // It would also open a transaction for each deleted subdocument, and hold them all.
    transaction.subdocsRemoved.clear();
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
function encode(doc, all) {
  const encoder = new Y.UpdateEncoderV1();
  const write = (...numbers) => numbers.forEach((number) => writeVarUint(encoder.restEncoder, number));
  const clients = byClient(all.filter(isStruct));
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
  const deleted = byClient(all.filter((part) => !isStruct(part)));
  write(deleted.size);
  for (const [client, ranges] of deleted) {
    write(client, ranges.length);
    for (const { id, length } of ranges) write(id.clock, length);
  }
  return encoder.toUint8Array();
}

function byClient(parts) {
  const groups = new Map();
  for (const part of parts) setIfUndefined(groups, part.id.client, () => []).push(part);
  return groups;
}
