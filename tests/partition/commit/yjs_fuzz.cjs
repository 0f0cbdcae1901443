// Pushes damaged and forged Yjs updates between valid ones. test_crdt.py runs it, and says what must hold.
const assert = require("node:assert");
const { createRequire } = require("node:module");
const { pathToFileURL } = require("node:url");

const [modules, bundle, firstSeed, count] = process.argv.slice(2);
const load = createRequire(`${modules}/`);
const [Y, prng, encoding] = ["yjs", "lib0/prng", "lib0/encoding"].map(load);

const EMPTY = new Uint8Array();
const CLIENTS = [1, 2, 3];
let gen;
const upTo = (most) => prng.int32(gen, 0, most);
const oneOf = (...choices) => prng.oneOf(gen, choices);

function open(clientID, ...updates) {
  const doc = new Y.Doc({ gc: upTo(3) > 0 });
  doc.clientID = clientID;
  doc.getText("t"), doc.getMap("m"), doc.getArray("a");
  for (const update of updates) if (update.length) Y.applyUpdate(doc, update);
  return doc;
}

/** The first release's merger, which let Yjs judge alone. */
function released(...updates) {
  try {
    const doc = new Y.Doc();
    for (const update of updates) if (update.length) Y.applyUpdate(doc, update);
    return Y.encodeStateAsUpdate(doc);
  } catch {
    return null;
  }
}

function edit(type) {
  const value = () => oneOf(1, "v", { k: [null] }, new Uint8Array(1), new Y.Map(), new Y.Array(), new Y.Text("in"));
  const inner = type instanceof Y.Text ? [] : [...(type.values?.() ?? type)].filter((v) => v instanceof Y.AbstractType);
  if (inner.length && upTo(2)) return edit(oneOf(...inner));
  const key = oneOf("k", "l");
  if (type instanceof Y.Map) return upTo(3) ? type.set(key, upTo(9) ? value() : new Y.Doc({ guid: "g" })) : type.delete(key);
  const at = upTo(type.length);
  if (at < type.length && !upTo(2)) return type.delete(at, 1 + upTo(type.length - at - 1));
  if (type instanceof Y.Array) return type.insert(at, [value(), value()]);
  return upTo(5) ? type.insert(at, oneOf("x", "hello", "é€")) : type.insertEmbed(at, { e: 1 });
}

/** Valid updates of three clients that hear of each other now and then: of one edit, of several, or of a whole state. */
function history() {
  const [docs, updates] = [CLIENTS.map((id) => open(id)), []];
  for (let step = 0; step < 12; step++) {
    const doc = oneOf(...docs);
    if (upTo(1)) Y.applyUpdate(doc, Y.encodeStateAsUpdate(oneOf(...docs)));
    const before = upTo(5) ? Y.encodeStateVector(doc) : undefined;
    for (let edits = upTo(2); edits >= 0; edits--) edit(doc.get(oneOf("t", "m", "a")));
    updates.push(Y.encodeStateAsUpdate(doc, before));
  }
  updates.push(Y.mergeUpdates([oneOf(...updates), oneOf(...updates)]));
  return updates.map((update) => [upTo(1000), update]).sort(([a], [b]) => a - b).map(([, update]) => update);
}

function damaged(update) {
  const bytes = [...update];
  for (let times = upTo(2); times >= 0; times--) {
    const at = upTo(bytes.length - 1);
    const put = oneOf([upTo(12)], [upTo(255)], [bytes[at] ^ (1 << upTo(7))], [], [...Array(upTo(7)).fill(255), 15]);
    bytes.splice(at, upTo(3) ? 1 : 0, ...put);
  }
  return Uint8Array.from(bytes);
}

/** Well-formed bytes whose structs have any ids, lengths and neighbours. */
function forged() {
  const encoder = new Y.UpdateEncoderV1();
  const write = (...numbers) => numbers.forEach((number) => encoding.writeVarUint(encoder.restEncoder, number));
  const number = (most) => (upTo(40) ? upTo(most) : oneOf(2 ** 31, 2 ** 32 - 1, 2 ** 52, 2 ** 53 - 1));
  const id = () => Y.createID(1 + upTo(4), number(oneOf(1, 12)));
  const contents = [
    () => new Y.ContentString("f😀rged".slice(oneOf(0, 3, 6, 7))),
    () => new Y.ContentDeleted(number(3)),
    () => new Y.ContentAny([1, 2, 3].slice(upTo(3))),
    () => new Y.ContentJSON([1, 2, 3].slice(upTo(3))),
    () => new Y.ContentType(oneOf(new Y.Map(), new Y.Array(), new Y.Text())),
    () => new Y.ContentFormat("bold", oneOf(true, null)),
    () => Object.assign(new Y.ContentDoc(new Y.Doc({ guid: "g" })), { opts: oneOf({}, { guid: 5 }, { guid: [1] }, 3) }),
  ];
  const [clients, deletes] = [1 + upTo(1), upTo(1)];
  write(clients);
  for (let client = 0; client < clients; client++) {
    const structs = 1 + upTo(3);
    write(structs, 1 + upTo(4), upTo(1) && number(12));
    for (let at = 0; at < structs; at++) {
      const [origin, right] = [upTo(1) ? id() : null, upTo(2) ? null : id()];
      const item = new Y.Item(id(), null, origin, null, right, oneOf("t", "m", id(), id()), oneOf(null, "k"), oneOf(...contents)());
      (upTo(7) ? item : new (oneOf(Y.GC, Y.Skip))(id(), number(3))).write(encoder, 0);
    }
  }
  write(deletes);
  if (deletes) write(1 + upTo(4), 1, number(12), number(3));
  return encoder.toUint8Array();
}

const content = (doc) => JSON.parse(JSON.stringify([doc.getText("t").toDelta(), doc.getMap("m"), doc.getArray("a")]));

function trial(merge, tally) {
  const [valid, way] = [history(), oneOf("clean", "attacked", "attacked", "inherited")];
  let state = EMPTY;
  const push = (update) => {
    state = merge(state, update) ?? assert.fail(`refused: ${[state, update].map((b) => Buffer.from(b).toString("hex"))}`);
    open(0, state);
    tally.valid++;
  };
  const attack = (merger) => {
    const merged = merger(state, upTo(1) ? forged() : damaged(oneOf(...valid)));
    tally[merged ? "accepted" : "refused"]++;
    state = merged ?? state;
  };
  let offline = EMPTY;
  if (way === "inherited") {
    for (const update of valid.slice(0, upTo(6))) state = released(state, update);
    for (let times = 0; times < 6; times++) attack(released);
    if (released(state)) offline = state;
  }
  for (const update of valid) {
    if (way === "attacked") attack(merge), attack(merge);
    push(update);
  }
  if (way === "clean") assert.deepEqual(content(open(0, state)), content(open(0, ...valid)));

  // Clients edit what they have pulled, and push their whole state.
  for (const [at, pulled] of [offline, state].entries()) {
    const doc = open(1e9 + at, pulled);
    doc.getMap("fresh").set(`${at}`, true);
    push(Y.encodeStateAsUpdate(doc));
  }
  assert.deepEqual(open(0, state).getMap("fresh").toJSON(), { 0: true, 1: true });
  const doc = open(1e9 + 2, state);
  doc.getMap("m").clear();
  doc.getArray("a").delete(0, doc.getArray("a").length);
  push(Y.encodeStateAsUpdate(doc));
}

import(pathToFileURL(bundle)).then(({ merge }) => {
  const tally = { valid: 0, accepted: 0, refused: 0, failures: [] };
  for (let seed = +firstSeed; seed < +firstSeed + +count; seed++) {
    gen = prng.create(seed);
    try {
      trial((stored, pushed) => merge(2 ** 25, stored, pushed), tally);
    } catch (error) {
      tally.failures.push(`seed ${seed}: ${error.stack}`);
    }
  }
  console.log(JSON.stringify(tally));
});
