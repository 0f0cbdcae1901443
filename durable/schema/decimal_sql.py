"""Making an app's SQL treat decimal columns by value.

Each use of one is rewritten into an exact form, or refused. So nothing is compared as text or added as floats.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, NoReturn

from durable.schema import decimals
from durable.schema.columns import Column, SchemaError
from durable.schema.sqltext import TOKEN, literal, tokens, unquote

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?!\w)"
_LEXEME = re.compile(rf"(\s*)({_NUMBER}|[xX]'\w*'|<<|->>?|>>|[<>!=]=|<>|\|\||{TOKEN.pattern})", re.DOTALL)
_COMPARISONS = frozenset({"=", "==", "!=", "<>", "<", "<=", ">", ">=", "is", "is not"})
_CLAUSES = frozenset(
    {"select", "from", "join", "on", "using", "where", "group", "having", "order", "partition", "limit"}
)
_COMPOUNDS = frozenset({"union", "intersect", "except"})
_BEFORE_TERM = frozenset({"", ",", "and", "or", "not", "when", "then", "else", "distinct", "by", *_CLAUSES})
_AFTER_KEY = frozenset({"", ",", "asc", "desc", "nulls", "window", "rows", "groups", *_CLAUSES, *_COMPOUNDS})
_AFTER_TERM = _AFTER_KEY | {"and", "or", "then", "when", "else", "end", "as", "left", "inner", "cross"}
_NO_FUNCTIONS = _BEFORE_TERM | {"as", "all", "in", "exists", "materialized", "over", "filter", "between", *_COMPOUNDS}
_EXACT = ("decimal", "number", "parameter")
_ADVICE = (
    "SQLite would treat it as text or as a float. A decimal can be selected, compared, ordered and grouped by, and go "
    "into min, max, count, coalesce and CASE. sum(x) and sum(x * an_integer_column) can be selected. "
    "For an approximation, write CAST(x AS REAL)"
)

_Type = Literal["decimal", "sum", "number", "integer", "parameter", "other"]
"""A sum is text that only Python can read. A parameter is a decimal that needs no care by itself."""


class _Node(NamedTuple):
    """A token, a qualified name, or something in brackets."""

    text: str
    word: str = ""
    """A keyword or an operator, in lower case. "?" for anything else."""
    name: str = ""
    type: _Type = "other"
    selects: bool = False
    """For a subquery, whether a decimal may be among its columns."""


def by_value(sql: str, columns: Iterable[Column], parameters: dict[str, Column] | None = None) -> tuple[str, set[str]]:
    """The SQL, and the lower-case names under which it selects sums. Raises SchemaError."""
    rewriter = _Rewriter(list(columns), parameters or {})
    if "decimal" not in rewriter.types.values():
        return sql, set()
    while True:
        known = dict(rewriter.types)
        nodes = rewriter.level(iter(_LEXEME.findall("".join(tokens(sql)))), "", depth=0)
        if known == rewriter.types:  # An alias may be used before it is defined.
            return _text(nodes), rewriter.sums


def _type_of(column: Column) -> _Type:
    return (
        "decimal" if column.mapped == "decimal" else "integer" if column.type_name in ("integer", "int64") else "other"
    )


def _text(nodes: Iterable[_Node]) -> str:
    return "".join(node.text for node in nodes)


def _refuse(what: str, why: str = _ADVICE) -> NoReturn:
    raise SchemaError(f"it cannot use {what} there: {why}")


def _key(node: _Node) -> str:
    if node.word == "()" and node.text.lstrip("( \n").lower().startswith("select"):  # So that it runs once.
        return f" (SELECT {decimals.order_sql('_sync_value')} FROM (SELECT {node.text} AS _sync_value)) "
    return f" {decimals.order_sql(_as_decimal(node))} "


def _as_decimal(node: _Node) -> str:
    if node.type == "number":
        try:
            return literal(decimals.canonical(re.sub(r"[\s()]", "", node.text)))
        except ValueError as error:
            _refuse(node.text.strip(), str(error))
    return f"CAST({node.text} AS TEXT)" if node.type == "integer" else node.text.strip()


class _Rewriter:
    """Works from the innermost brackets outwards."""

    def __init__(self, columns: Sequence[Column], parameters: dict[str, Column]) -> None:
        self.types = {column.name.lower(): _type_of(column) for column in columns}
        self.sums: set[str] = set()
        self._columns = set(self.types)
        self._mixed = {each.name.lower() for each in columns if _type_of(each) != self.types[each.name.lower()]}
        self._shadowed: set[str] = set()
        for name in self._mixed:
            found = {_type_of(each) for each in columns if each.name.lower() == name}
            self.types[name] = "decimal" if "decimal" in found else "other"
        self._parameters: dict[str, _Type] = {
            f":{name}": "parameter" if column.mapped == "decimal" else _type_of(column)
            for name, column in parameters.items()
        }

    def level(self, lexemes: Iterator[tuple[str, str]], function: str, depth: int) -> list[_Node]:
        """What stands up to the next closing bracket. For a call of `function` on decimals, one node for the call."""
        nodes: list[_Node] = []
        for space, token in lexemes:
            last = nodes[-1] if nodes else _Node("")
            if token == ")":
                break
            if token == "(":
                is_call = bool(last.name) and last.word not in _NO_FUNCTIONS
                inner = self.level(lexemes, last.name if is_call else "", depth + 1)
                if len(inner) == 1 and inner[0].word == "call":
                    nodes[-1] = inner[0]._replace(text=f" {inner[0].text} ", word="?")
                    continue
                before = nodes.pop().text if is_call else ""
                first = next((each for each in inner if each.word not in ("select", "distinct", "all")), _Node(""))
                is_value = not is_call and last.word not in ("exists", "as", "materialized")
                is_value = is_value and (len(inner) == 1 or (bool(inner) and inner[0].word == "select"))
                kind = first.type if is_value and (first.type in ("decimal", "sum") or len(inner) == 1) else "other"
                kind = "sum" if is_value and _is_star(first) and len(inner) > 1 else kind  # Nothing is known of it.
                selects = any(each.type in ("decimal", "sum") or _is_star(each) for each in inner)
                name = first.name if kind != "other" else ""
                nodes.append(_Node(f"{before}{space}({_text(inner)})", "()", name, kind, selects))
            elif last.word == "." and len(nodes) > 1:
                name = unquote(token).lower()
                nodes[-2:] = [_Node(_text(nodes[-2:]) + space + token, "?", name, self.types.get(name, "other"))]
            elif last.word in ("is", "is not") and token.lower() == "distinct":
                text = last.text + space + token + "".join(next(lexemes, ("", "")))
                nodes[-1] = _Node(text, "is not" if last.word == "is" else "is")
            elif last.word == "as" and token[0] == "'":
                nodes.append(_Node(space + token, "?", token[1:-1].lower()))
            elif (last.word, token.lower()) in (("is", "not"), ("not", "between")):
                nodes[-1] = _Node(last.text + space + token, f"{last.word} {token.lower()}")
            elif last.word == "-" and re.fullmatch(_NUMBER, token) and (len(nodes) < 2 or _is_operator(nodes[-2])):
                nodes[-1] = _Node(last.text + token, "?", type="number")
            else:
                nodes.append(self._leaf(space, token))
        if len(nodes) == 1 and depth and not function:
            return nodes
        nodes = self._comparisons(self._cases(self._comparisons(nodes)))
        return self._call(function, nodes) or self._clauses(nodes, depth)

    def _leaf(self, space: str, token: str) -> _Node:
        if re.fullmatch(_NUMBER, token):
            return _Node(space + token, "?", type="number")
        if token[0] in ":'":
            return _Node(space + token, "?", type=self._parameters.get(token, "other"))
        is_quoted = token[0] in '"`['
        name = unquote(token).lower() if is_quoted or token.isidentifier() else ""
        word = "?" if is_quoted else token.lower()
        if word in _AFTER_TERM and self.types.get(name) == "decimal":
            _refuse(repr(name), "it is a keyword and a decimal column; put the column's name in double quotes")
        return _Node(space + token, word, name, "other" if word in _AFTER_TERM else self.types.get(name, "other"))

    def _call(self, function: str, arguments: list[_Node]) -> list[_Node] | None:
        exact = [each for each in arguments if each.type in ("decimal", "sum")]
        if not exact:
            return None
        first, kind = self._usable(exact[0]), "decimal"
        match function, *(each.word if each.type == "other" else each.type for each in arguments):
            case "count", "decimal":
                text, kind = f"count({first.text})", "other"
            case "count", "distinct", "decimal":
                text, kind = f"count(DISTINCT {_key(first)})", "other"
            case "cast", "decimal", "as", ("real" | "text") as to:
                text, kind = f"CAST({first.text} AS {to})", "other"
            case (("min" | "max"), "decimal"):
                text = decimals.extreme_sql(function, first.text)
            case "sum", "decimal":
                text, kind = decimals.sum_sql(first.text), "sum"
            case ("sum", "decimal", "*", "integer" | "number") | ("sum", "integer" | "number", "*", "decimal"):
                factor = arguments[0 if first is arguments[2] else 2]
                if factor.type == "number" and not re.fullmatch(r"\s*-?[0-9]+", factor.text):
                    return None
                text, kind = decimals.sum_sql(first.text, factor.text), "sum"
            case (("coalesce" | "ifnull"), *parts) if {*parts[::2]} <= {"sum", *_EXACT} and {*parts[1::2]} == {","}:
                text = f"coalesce({', '.join(_as_decimal(self._usable(each)) for each in arguments[::2])})"
                kind = "sum" if "sum" in parts else "decimal"
            case _:
                return None
        return [_Node(text, "call", f"{function}({first.name})", kind)]  # type: ignore[arg-type]

    def _usable(self, node: _Node) -> _Node:
        if node.type == "decimal" and node.name in self._mixed:
            _refuse(repr(node.name), "two of its tables have a column of that name, and only one is a decimal")
        return node

    def _comparisons(self, nodes: list[_Node]) -> list[_Node]:
        at = 0
        while at < len(nodes) - 2:
            operator = nodes[at + 1].word
            is_range = operator.endswith("between") and [each.word for each in nodes[at + 3 : at + 4]] == ["and"]
            end = at + (5 if is_range else 3)
            operands = nodes[at:end:2]
            is_whole = _word(nodes, at - 1) in _BEFORE_TERM and _word(nodes, end) in _AFTER_TERM
            if is_whole and any(each.type == "decimal" for each in operands):
                if operator in ("is", "is not") and operands[1].word == "null":
                    nodes[at:end] = [_Node(_text(nodes[at:end]), "?")]
                elif (is_range or operator in _COMPARISONS) and not {each.type for each in operands} & {"other", "sum"}:
                    parts = (each.text if n % 2 else _key(self._usable(each)) for n, each in enumerate(nodes[at:end]))
                    nodes[at:end] = [_Node("".join(parts), "?")]
            at += 1
        return nodes

    def _cases(self, nodes: list[_Node]) -> list[_Node]:
        """A CASE that chooses between decimals is one itself."""
        starts: list[int] = []
        done: list[_Node] = []
        for node in nodes:
            starts += [len(done)] * (node.word == "case")
            done.append(node)
            if node.word == "end" and starts:
                case = done[(start := starts.pop()) :]
                results = {at + 1 for at, each in enumerate(case) if each.word in ("then", "else")}
                exact = {at for at, each in enumerate(case) if each.type in ("decimal", "sum")}
                is_plain = all(_word(case, at + 1) in ("when", "else", "end") for at in results)
                if (
                    exact
                    and exact <= results
                    and is_plain
                    and all(case[at].type in _EXACT or case[at].word == "null" for at in results)
                ):
                    parts = (
                        f" {_as_decimal(self._usable(each))} " if at in results else each.text
                        for at, each in enumerate(case)
                    )
                    done[start:] = [_Node("".join(parts), "?", "case", "decimal")]
        return done

    def _clauses(self, nodes: list[_Node], depth: int) -> list[_Node]:
        clause, selects, by_spelling, items = "", False, "", list[_Node]()
        for at, node in enumerate(nodes):
            before, after = _word(nodes, at - 1), _word(nodes, at + 1)
            clause = node.word if node.word in _CLAUSES else clause
            is_key = clause in ("order", "group", "partition") and before in ("by", ",") and after in _AFTER_KEY
            is_item = clause == "select" and before in ("select", "distinct", "all", ",")
            is_compound = node.word in _COMPOUNDS and (after != "all" or depth > 0)
            body = next((each for each in nodes[at + 2 : at + 5] if each.word not in ("not", "materialized")), node)
            if (node.word == "()" and after == "as" and body is not node and body.selects) or node.word == "natural":
                _refuse("NATURAL or a list of column names", "the kit could not tell which columns are decimals")
            items += [node] * is_item
            if (
                (is_key and node.type == "number" and _may_be_exact(items, node))
                or is_compound
                or (node.word, before) == ("distinct", "select")
            ):
                by_spelling = node.text.strip()
            selects |= is_item and _is_star(node)
            if node.type == "parameter" and not (is_item and after in ("", ",", "as", "from")):
                nodes[at] = _Node(f" CAST({node.text} AS REAL) ", "?")  # Beside no decimal, it must not count as text.
            if clause == "select" and after == "as" and at + 2 < len(nodes):
                self._alias(nodes[at + 2].name, node if is_item else _Node(""), depth)
            if is_key and clause == "order" and node.name in self._shadowed and "." not in node.text:
                _refuse(repr(node.name), "it is both a column and an alias; choose another alias")
            if node.type not in ("decimal", "sum") or before == "as" or clause in ("from", "join"):
                continue
            if is_item and after in ("", ",", "as", "from"):
                selects = True
                self.sums |= {node.name} if node.type == "sum" and after != "as" and not depth else set()
            elif is_key and node.type == "decimal":
                nodes[at] = _Node(_key(self._usable(node)), "?")
            else:
                _refuse(f"the decimal {node.name!r}")
        if selects and by_spelling:
            _refuse(by_spelling, "it would compare decimals as text; use GROUP BY or ORDER BY with their names")
        return nodes

    def _alias(self, alias: str, item: _Node, depth: int) -> None:
        is_exact = item.type in ("decimal", "sum")
        if item.type == "sum" and not depth:
            self.sums.add(alias)
        if alias not in self._columns:
            if is_exact and self.types.get(alias) != "sum":
                self.types[alias] = item.type
        elif item.name != alias and (is_exact or self.types[alias] == "decimal"):
            if depth:
                _refuse(repr(alias), "it is both a column and an alias; choose another alias")
            self._shadowed.add(alias)


def _is_star(node: _Node) -> bool:
    return node.text.strip() == "*" or node.text.endswith(".*")


def _may_be_exact(items: Sequence[_Node], position: _Node) -> bool:
    """Whether the selected column of that number may be a decimal."""
    number = int(position.text) if position.text.strip().isdigit() else 0
    return not 0 < number <= len(items) or any(map(_is_star, items)) or items[number - 1].type in ("decimal", "sum")


def _word(nodes: Sequence[_Node], at: int) -> str:
    return nodes[at].word if 0 <= at < len(nodes) else ""


def _is_operator(node: _Node) -> bool:
    return node.word in _BEFORE_TERM or node.word in _COMPARISONS or node.word.endswith("between")
