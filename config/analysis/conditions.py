"""Analysis conditions: parsed by a grammar and interpreted over JSON values.

A condition can come out true or false merely because data was missing: every ordered comparison with NaN
is false, and `all` holds of an empty list. An `Evaluation` notes when that happens, and whether the
condition asked about it.
"""

import re
from functools import cache, lru_cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, TypeAlias

from cede.config.analysis.condition_values import (
    ARITHMETIC,
    FUNCTIONS,
    QUANTIFIERS,
    RELATIONS,
    ConditionError,
    element_at,
    expect,
    is_empty,
    is_nan,
    number,
)
from cede.config.errors import ConfigError, UnsupportedError

if TYPE_CHECKING:
    import lark

Node: TypeAlias = "lark.Tree[Any]"

_LONGEST = 4096
_WIDEST_RANGE = 10_000
_ORDERINGS = ("<", "<=", ">", ">=")
_CUT = object()  # What `?.` makes of nil: nil, which the fields after it pass on.
_CONSTANTS = {"true": True, "false": False, "nil": None}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_ARITY = {name: range(least, most + 1) for name, (least, most, _) in FUNCTIONS.items()}
_ARITY |= dict.fromkeys(QUANTIFIERS, range(2, 3)) | {"now": range(1)}


@cache
def _parser() -> "lark.Lark":
    import lark

    return lark.Lark(files("cede.config.analysis").joinpath("conditions.lark").read_text(), parser="lalr")


@lru_cache(256)
def parse_condition(text: str) -> Node:
    """Errors give a column and do not quote the text, into which a secret may have been substituted."""
    import lark

    if len(text) > _LONGEST:
        raise ConfigError(f"the expression is longer than {_LONGEST} characters")
    try:
        tree = _parser().parse(text)
    except lark.UnexpectedInput as error:
        ended = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
        what = "ends too early" if ended else f"cannot be read at column {error.column}"
        raise ConfigError(f"the expression {what}", hint="An example: result[0] >= 0.95") from None
    for node in tree.iter_subtrees():
        _check_names(node)
    return tree


def _check_names(node: Node) -> None:
    name: Any = node.children[0] if node.children else None
    if node.data == "name" and name != "result" and name not in _CONSTANTS:
        raise ConfigError(
            f"the expression has an unknown name at column {name.column}",
            hint="The measured value is `result`. Put text in quotes.",
        )
    if node.data == "call" and name not in _ARITY:
        hint = f"The functions are: {', '.join(sorted(_ARITY))}."
        raise UnsupportedError(f"cede does not support the function {name}()", hint=hint)
    if node.data == "call" and len(node.children) - 1 not in _ARITY[name]:
        raise ConfigError(f"{name}() takes {_ARITY[name].start} argument(s), not {len(node.children) - 1}")


class Evaluation:
    """One result, and all the conditions that are asked of it."""

    def __init__(self, result: Any = None, now: float = 0.0) -> None:
        self._names = _CONSTANTS | {"result": result}
        self._now = now
        self._elements: list[Any] = []
        self._met_nan = self._asked_nan = self._asked_empty = False
        self._met_empty = is_empty(result)

    @property
    def overlooked_nan(self) -> bool:
        return self._met_nan and not self._asked_nan

    @property
    def overlooked_emptiness(self) -> bool:
        return self._met_empty and not self._asked_empty

    def holds(self, text: str) -> bool:
        return bool(expect(self.value(text), bool))

    def value(self, text: str) -> Any:
        try:
            return self._of(parse_condition(text))
        except RecursionError:
            raise ConditionError("the expression is nested too deeply") from None
        except (ArithmeticError, ValueError, re.error):  # Their messages would quote the value.
            raise ConditionError("a value is not a valid number, date or pattern") from None

    def _of(self, node: Node) -> Any:
        value = self._link(node)
        return None if value is _CUT else value

    def _link(self, node: Node) -> Any:
        return getattr(self, f"_{node.data}")(*node.children)

    def _truth(self, node: Node) -> bool:
        return bool(expect(self._of(node), bool))

    def _choose(self, test: Node, yes: Node, no: Node) -> Any:
        return self._of(yes if self._truth(test) else no)

    def _either(self, left: Node, right: Node) -> bool:
        return self._truth(left) or self._truth(right)

    def _both(self, left: Node, right: Node) -> bool:
        return self._truth(left) and self._truth(right)

    def _invert(self, operand: Node) -> bool:
        return not self._truth(operand)

    def _negate(self, operand: Node) -> Any:
        return -number(self._of(operand))

    def _fallback(self, left: Node, right: Node) -> Any:
        value = self._of(left)
        self._asked_empty |= value is None
        return self._of(right) if value is None else value

    def _binary(self, left: Node, sign: Node, right: Node) -> Any:
        *negated, name = map(str, sign.children)
        if name in _ORDERINGS and left.data == "binary" and left.children[1].children[-1] in _ORDERINGS:
            return self._of(left) and self._binary(left.children[2], sign, right)  # As in 1 < x < 5.
        a, b = self._of(left), self._of(right)
        if name in ARITHMETIC:
            return ARITHMETIC[name](a, b)
        self._met_nan |= is_nan(a) or is_nan(b)
        self._asked_empty |= is_empty(a) and is_empty(b)
        return RELATIONS[name](a, b) != bool(negated)

    def _span(self, *ends: Node) -> list[int]:
        first, last = (expect(self._of(end), int) for end in ends)
        if last - first >= _WIDEST_RANGE:
            raise ConditionError(f"a range may hold {_WIDEST_RANGE} numbers at most; compare with its ends")
        return list(range(first, last + 1))

    def _field(self, owner: Node, name: str) -> Any:
        value = self._link(owner)
        return _CUT if value is _CUT else element_at(value, str(name))

    def _optional(self, owner: Node, key: "Node | str") -> Any:
        value = self._of(owner)
        return (
            _CUT if value is None else element_at(value, str(key) if isinstance(key, str) else self._of(key))
        )

    def _index(self, owner: Node, key: Node) -> Any:
        return element_at(self._of(owner), self._of(key))

    def _slice(self, owner: Node, *ends: "Node | None") -> Any:
        start, stop = (None if end is None else expect(self._of(end), int) for end in ends)
        return expect(self._of(owner), str, list)[start:stop]

    def _number(self, text: str) -> float:
        if text[:2].lower() == "0x":
            return int(text, 16)
        return int(text) if text.replace("_", "").isdigit() else float(text)

    def _string(self, text: str) -> str:
        inner = text[1:-1]
        return inner if text[0] == "`" else re.sub(r"\\(u[0-9a-fA-F]{4}|.)", _unescape, inner)

    def _name(self, name: str) -> Any:
        return self._names[name]

    def _element(self) -> Any:
        if not self._elements:
            raise ConditionError("`#` and `.field` belong in a predicate, as in all(result, # < 5)")
        return self._elements[-1]

    def _element_field(self, name: str) -> Any:
        return element_at(self._element(), str(name))

    def _array(self, *elements: Node) -> list[Any]:
        return [self._of(element) for element in elements]

    def _call(self, name: str, *arguments: Node) -> Any:
        if name == "now":
            return self._now
        first = self._of(arguments[0])
        # What `filter` leaves empty is an answer. What arrived empty is the lack of one.
        if is_empty(first) and arguments[0].data != "call":
            self._asked_empty |= name in ("len", "isNil", "default")
            self._met_empty |= name in QUANTIFIERS or name in ("sum", "keys", "values")
        self._asked_nan |= name == "isNaN" and is_nan(first)
        self._met_nan |= name == "isInf" and is_nan(first)
        if name in QUANTIFIERS:
            found = [self._for_element(x, arguments[1], name != "map") for x in expect(first, list)]
            return QUANTIFIERS[name](first, found)
        return FUNCTIONS[name][2](first, *map(self._of, arguments[1:]))

    def _for_element(self, element: Any, body: Node, is_test: bool) -> Any:
        self._elements.append(element)
        try:
            return self._truth(body) if is_test else self._of(body)
        finally:
            self._elements.pop()


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _ESCAPES.get(match[1], match[1])
