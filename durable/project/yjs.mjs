// The source of the bundle that durable/runtime/yjs.py calls.
import { Doc, applyUpdate, encodeStateAsUpdate } from "yjs";

/** The merged state, or null for bytes that Yjs cannot read. A thrown error would pass for a platform fault. */
export function merge(...updates) {
  const doc = new Doc();
  try {
    for (const update of updates.filter((bytes) => bytes.length)) applyUpdate(doc, update);
    return encodeStateAsUpdate(doc);
  } catch (error) {
    if (/allocation failed|out of memory/i.test(error.message)) throw error;
    return null;
  } finally {
    doc.destroy();
  }
}
