"""Some of Python's expressions, as `--where` takes them, compiled to functions of columns."""

import ast
import datetime
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.errors import UsageError
from dist_prep.recipe.expressions.columns import (
    Rows,
    Values,
    as_column,
    for_each,
    has_plain_numbers,
    overruled,
)
from dist_prep.recipe.expressions.comparing import (
    Constants,
    Test,
    as_number,
    domain_of,
    equal,
    ordered,
    within,
)
from dist_prep.recipe.expressions.line_sets import LineSet

_CONSTANTS = {"true": True, "false": False, "null": None}
_ORDER = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_ON_NUMBERS = _ORDER | {ast.Eq: operator.eq, ast.NotEq: operator.ne}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
}
_METHODS = ("startswith", "endswith", "lower", "strip", "split")


def _comparison(op: ast.cmpop) -> Test:
    if order := _ORDER.get(type(op)):
        return ordered(order)
    test = within if isinstance(op, ast.In | ast.NotIn) else equal
    return test if isinstance(op, ast.In | ast.Eq | ast.Is) else lambda a, b: not test(a, b)


def _constant(node: ast.expr) -> Any:
    """Raises ValueError unless the node is a plain constant."""
    if isinstance(node, ast.Name) and node.id in _CONSTANTS:
        return _CONSTANTS[node.id]
    if not isinstance(value := ast.literal_eval(node), str | int | float | None):
        raise ValueError(value)
    return value


def _whole(value: Any) -> int | None:
    """Rounds towards zero. Null stays null, and so does a number that is not one."""
    if value is None or value != value:
        return None
    try:
        return int(as_number(value))
    except ValueError:
        raise TypeError(f"{value!r:.40} is not a number") from None


def _item(holder: Any, number: Any) -> Any:
    """Past the end of a list it is null."""
    return holder[number] if holder and -len(holder) <= number < len(holder) else None


def _length(value: Any) -> int:
    return 0 if value is None else len(value)


def _called(method: Callable[..., Any], text: Any, *arguments: Any) -> Any:
    given = (tuple(each) if type(each) is list else each for each in arguments)
    if isinstance(text, datetime.date):
        text = text.isoformat()
    try:
        return None if text is None else method(text, *given)
    except ValueError as error:  # such as an empty separator
        raise TypeError(error) from None


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {"len": _length, "int": _whole, "domain": domain_of}


def _always(constant: Any) -> Values:
    column = as_column([constant])
    return lambda rows: rows.each_with(column)


def _applied(function: Callable[..., Any], *arguments: Values) -> Values:
    return lambda rows: for_each(function, *(each(rows) for each in arguments))


def _compared(comparison: ast.cmpop, first: Values, second: Values) -> Values:
    test, on_numbers = _comparison(comparison), _ON_NUMBERS.get(type(comparison))

    def values(rows: Rows) -> Array:
        a, b = first(rows), second(rows)
        if on_numbers and has_plain_numbers(a) and has_plain_numbers(b):
            return np.asarray(on_numbers(a, b))
        return for_each(test, a, b)

    return values


def _worked_out(function: Callable[[Any, Any], Any], first: Values, second: Values) -> Values:
    divides = function in (operator.truediv, operator.mod)

    def of_two(a: Any, b: Any) -> Any:
        a, b = as_number(a), as_number(b)
        return None if a is None or b is None or (divides and not b) else function(a, b)

    def values(rows: Rows) -> Array:
        a, b = first(rows), second(rows)
        if has_plain_numbers(a) and has_plain_numbers(b) and (not divides or b.all()):
            with np.errstate(all="ignore"):
                return np.asarray(function(a, b))
        return for_each(of_two, a, b)

    return values


def _joined(is_or: bool, parts: list[Values]) -> Values:
    """As in Python, the result is one of the sides: `(score or 0) > 3` compares the score."""

    def values(rows: Rows) -> Array:
        found = parts[0](rows)
        for part in parts[1:]:  # `or` stops at a true side, and `and` at a false one
            found = overruled(found, found.astype(bool) != is_or, part, rows)
        return found

    return values


def _either(condition: Values, then: Values, otherwise: Values) -> Values:
    def values(rows: Rows) -> Array:
        holds = condition(rows).astype(bool)
        return overruled(overruled(holds, holds, then, rows), ~holds, otherwise, rows)

    return values


class Expression:
    def __init__(self, expression: str, flag: str = "--where", folder: str | None = None) -> None:
        """`folder` is where lines() looks."""
        self._flag, self._folder = flag, folder
        self.fields: list[str] = []
        self.compared_with = defaultdict[str, list[str]](list)  # by field, the texts it must equal
        self.files: list[LineSet] = []  # those that lines() names
        try:
            self._values = self._compile(ast.parse(expression.strip(), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            if isinstance(error, UsageError):
                raise
            why = getattr(error, "msg", "it is too deep")
            raise UsageError(
                f"{flag} {expression!r} is not an expression ({why}). "
                'Write it as in Python, such as: score >= 3 and lang == "en".'
            ) from None
        if not self.fields:
            raise UsageError(f"{flag} {expression!r} names no field. Check its quotation marks.")

    def __call__(self, columns: Sequence[Sequence[Any] | Array]) -> Array:
        """Its value for each record, from a column for each of `fields`. Raises TypeError."""
        return self._values(Rows(list(map(as_column, columns))))

    @property
    def files_hash(self) -> str | None:
        return " ".join(each.hash for each in self.files) or None

    @property
    def notes(self) -> list[str]:
        return [f"lines() loaded {len(each):,} lines from {each.path}" for each in self.files]

    def _path(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("field"), [ast.Constant(str(name))], []):
                return name
            case ast.Attribute(inner, name) | ast.Subscript(inner, ast.Constant(str(name))):
                return (path := self._path(inner)) and f"{path}.{name}"
            case ast.Subscript(inner, ast.Constant(int(place))):
                return (path := self._path(inner)) and f"{path}[{place}]"
            case ast.Subscript(inner, ast.UnaryOp(ast.USub(), ast.Constant(int(place)))):
                return (path := self._path(inner)) and f"{path}[-{place}]"
        return None

    def _compile(self, node: ast.expr) -> Values:
        if isinstance(node, ast.Name) and node.id in _CONSTANTS:
            node = ast.Constant(_CONSTANTS[node.id])
        if path := self._path(node):
            if path not in self.fields:
                self.fields.append(path)
            place = self.fields.index(path)
            return lambda rows: rows.columns[place]
        match node:
            case ast.Constant(constant) if isinstance(constant, str | int | float | None):
                return _always(constant)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                parts = list(map(self._compile, items))
                return _applied(lambda *each: list(each), *parts) if parts else _always([])
            case ast.BoolOp(op, items):
                return _joined(type(op) is ast.Or, list(map(self._compile, items)))
            case ast.UnaryOp(ast.Not(), inner):
                values = self._compile(inner)
                return lambda rows: ~values(rows).astype(bool)
            case ast.UnaryOp(ast.USub(), inner):
                return _worked_out(operator.sub, _always(0), self._compile(inner))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return _worked_out(_ARITHMETIC[type(sign)], *map(self._compile, (left, right)))
            case ast.Compare(left, [comparison], [right]):
                self._note_texts(left, comparison, right)
                compile_right = (
                    self._holder if isinstance(comparison, ast.In | ast.NotIn) else self._compile
                )
                return _compared(comparison, self._compile(left), compile_right(right))
            case ast.Compare(left, ops, rights):
                links = zip([left, *rights], ops, rights, strict=False)
                return _joined(
                    False, [self._compile(ast.Compare(x, [o], [y])) for x, o, y in links]
                )
            case ast.Call(ast.Name(name), [inner], []) if name in _FUNCTIONS:
                return _applied(_FUNCTIONS[name], self._compile(inner))
            case ast.Subscript(inner, index) if not isinstance(index, ast.Slice):
                return _applied(_item, self._compile(inner), self._compile(index))
            case ast.IfExp(condition, then, otherwise):
                return _either(*map(self._compile, (condition, then, otherwise)))
            case ast.Call(ast.Attribute(inner, name), items, []) if name in _METHODS:
                method = partial(_called, getattr(str, name))
                return _applied(method, *map(self._compile, [inner, *items]))
        raise UsageError(
            f"{self._flag} cannot do {ast.unparse(node)!r:.80}. It has fields, constants, lists, "
            f"comparisons, in, and, or, not, + - * / %, len(), int(), domain(), a if c else b, "
            f"and .{'(), .'.join(_METHODS)}(); "
            'and after `in`, lines("file"). For more, use --map.'
        )

    def _note_texts(self, left: ast.expr, comparison: ast.cmpop, right: ast.expr) -> None:
        is_equality = isinstance(comparison, ast.Eq | ast.NotEq)
        for one, other in (left, right), (right, left):
            constants = [other] if is_equality else getattr(other, "elts", [])
            for each in (e.value for e in constants if isinstance(e, ast.Constant)):
                if isinstance(each, str) and (path := self._path(one)):
                    self.compared_with[path].append(each)

    def _holder(self, node: ast.expr) -> Values:
        """What follows `in`. Constants and a file's lines become sets."""
        match node:
            case ast.Call(ast.Name("lines"), [ast.Constant(str(path))], []):
                self.files.append(lines := LineSet(path, self._folder))
                return _always(lines)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                with suppress(ValueError, TypeError):
                    return _always(Constants(list(map(_constant, items))))
        return self._compile(node)
