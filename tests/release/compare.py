"""What today's kit has lost against a record. Additions are no loss."""

from typing import NamedTuple


def differences(old, new, path=""):
    """Where `new` does not hold the JSON value `old`. Its objects may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}/{key} is gone" for key in old if key not in new]
        return gone + [each for key in old if key in new for each in differences(old[key], new[key], f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for at in range(len(old)) for each in differences(old[at], new[at], f"{path}/{at}")]
    return [] if (type(old), old) == (type(new), new) else [f"{path} was {old!r}, and is {new!r}"]


def breaks(old, new):
    """Takes two results of `surface.describe`."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name, entry in new.items():
        if name in old:
            found += (f"{name}: {problem}" for problem in _changes(old[name], entry))
        elif entry.get("required") and name.rpartition(" ")[0] in old:
            found.append(f"{name} is new, and required")
    return found


def _changes(old, new):
    if not old:
        return  # Only its name is known.
    for key in ("kind", "target", "items", "values", "type", "default"):
        if old.get(key) != new.get(key) and not (key == "default" and old.get("required")):
            yield f"its {key} was {old.get(key)!r}, and is {new.get(key)!r}"
    for key in ("bases", "variables"):
        yield from (f"its {key} lack {each}" for each in old.get(key, ()) if each not in new.get(key, ()))
    if "choices" in new and not ("choices" in old and set(old["choices"]) <= set(new["choices"])):
        yield f"it takes only {new['choices']}"
    for key, sign in (("min", 1), ("max", -1)):
        if key in new and (key not in old or sign * new[key] > sign * old[key]):
            yield f"its {key} is now {new[key]}"
    if new.get("required") and not old.get("required"):
        yield "it is now required"
    if old.get("multiple") and not new.get("multiple"):
        yield "it can no longer be repeated"
    if "parameters" in old and "parameters" in new:
        yield from _signature_changes(_parse(old["parameters"]), _parse(new["parameters"]))


class _Parameter(NamedTuple):
    name: str
    position: int | None
    by_name: bool
    default: str


def _parse(texts):
    """The named parameters, and which of * and ** take the rest."""
    named, rest = [], set()
    for at, text in enumerate(texts):
        name, _, default = text.partition("=")
        if name.startswith("*") and name != "*":
            rest.add("*" * name.count("*"))
        elif name not in ("*", "/"):
            is_positional = not any(earlier.startswith("*") for earlier in texts[:at])
            named.append(_Parameter(name, len(named) if is_positional else None, "/" not in texts[at:], default))
    return named, rest


def _signature_changes(old, new):
    (before, old_rest), (after, new_rest) = old, new
    yield from (f"it no longer takes {stars}arguments" for stars in sorted(old_rest - new_rest))
    added = list(after)
    for was in before:
        now = next((p for p in added if (p.name == was.name if was.by_name else p.position == was.position)), None)
        if now is None:
            yield f"{was.name} is gone"
            continue
        added.remove(now)
        if was.position is not None and now.position != was.position:
            yield f"{was.name} has lost its position"
        if was.by_name != now.by_name and (was.by_name or "**" in old_rest):
            yield f"{was.name} can no longer be given by name"
        if was.default and now.default != was.default:
            yield f"{was.name} has lost its default {was.default}"
    for now in added:
        if not now.default:
            yield f"{now.name} is new, and required"
        elif now.position is not None and "*" in old_rest:
            yield f"{now.name} is new, and takes the first of the *arguments"
