// Adds to a JSON file with comments, and leaves every other character where it is.

/** `value` goes to `path`, whose last step is null for the end of a list. Objects and lists on the way are made. */
export function put(parser, text, path, value) {
  const { parseTree, findNodeAtLocation, createScanner, SyntaxKind } = parser;
  const root = parseTree(text, [], { allowTrailingComma: true });
  const find = (steps) => (steps.includes(null) ? undefined : findNodeAtLocation(root, steps));
  const old = find(path);
  if (old) return text.slice(0, old.offset) + JSON.stringify(value) + text.slice(old.offset + old.length);
  const [steps, key] = [path.slice(0, -1), path.at(-1)];
  const parent = find(steps);
  if (!parent) return put(parser, text, steps, key === null ? [value] : { [key]: value });

  const indentAt = (offset) => text.slice(text.lastIndexOf("\n", offset) + 1).match(/^[ \t]*/)[0];
  const unit = indentAt(root.children[0]?.offset ?? 0) || "\t";
  const [last, close] = [parent.children.at(-1), parent.offset + parent.length - 1];
  const end = last ? last.offset + last.length : parent.offset + 1;
  const scanner = createScanner(text.slice(end, close), true);
  const hasComma = scanner.scan() === SyntaxKind.CommaToken;
  const rest = text.slice(end, close).trimEnd(); // Comments, which stay with what they follow.
  const isFlat = !text.slice(parent.offset, close).includes("\n");
  const indent = last && !isFlat ? indentAt(last.offset) : indentAt(parent.offset) + unit;
  const json = isFlat ? JSON.stringify(value, null, 1).replace(/\n */g, " ") : JSON.stringify(value, null, unit);
  const added = (key === null ? "" : `${JSON.stringify(key)}: `) + json;
  const lines = isFlat ? (last ? " " : "") + added : `\n${added}`.replaceAll("\n", `\n${indent}`);
  const [before, after] = [last && !hasComma ? "," : "", hasComma ? "," : ""];
  return text.slice(0, end) + before + rest + lines + after + text.slice(end + rest.length);
}
