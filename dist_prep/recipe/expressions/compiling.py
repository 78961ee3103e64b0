"""`--where` and `--partition-by`: some of Python's expressions, as functions of a record."""

import ast
import datetime
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from dist_prep.errors import UsageError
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

Value = Callable[[Sequence[Any]], Any]  # from the values of the fields
_CONSTANTS = {"true": True, "false": False, "null": None}
_ORDER = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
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


class Expression:
    """`evaluate` takes a record's values of `fields`, in that order."""

    def __init__(self, expression: str, flag: str = "--where", folder: str | None = None) -> None:
        """`folder` is where lines() looks."""
        self._flag, self._folder = flag, folder
        self.fields: list[str] = []
        self.compared_with = defaultdict[str, list[str]](list)  # by field, the texts it must equal
        self.files: list[LineSet] = []  # those that lines() names
        try:
            self.evaluate = self._compile(ast.parse(expression.strip(), mode="eval").body)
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

    def _compile(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Name) and node.id in _CONSTANTS:
            node = ast.Constant(_CONSTANTS[node.id])
        if path := self._path(node):
            if path not in self.fields:
                self.fields.append(path)
            return operator.itemgetter(self.fields.index(path))
        match node:
            case ast.Constant(constant) if isinstance(constant, str | int | float | None):
                return lambda row: constant
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                parts = list(map(self._compile, items))
                return lambda row: [part(row) for part in parts]
            case ast.BoolOp(op, items):
                return self._logic(type(op) is ast.Or, items)
            case ast.UnaryOp(ast.Not(), inner):
                value = self._compile(inner)
                return lambda row: not value(row)
            case ast.UnaryOp(ast.USub(), inner):
                return self._compile(ast.BinOp(ast.Constant(0), ast.Sub(), inner))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return self._arithmetic(_ARITHMETIC[type(sign)], left, right)
            case ast.Compare(left, [comparison], [right]):
                self._note_texts(left, comparison, right)
                is_lookup = isinstance(comparison, ast.In | ast.NotIn)
                a, b = self._compile(left), (self._holder if is_lookup else self._compile)(right)
                test = _comparison(comparison)
                return lambda row: test(a(row), b(row))
            case ast.Compare(left, ops, rights):
                links = zip([left, *rights], ops, rights, strict=False)
                return self._compile(
                    ast.BoolOp(ast.And(), [ast.Compare(x, [o], [y]) for x, o, y in links])
                )
            case ast.Call(ast.Name("len"), [inner], []):
                value = self._compile(inner)
                return lambda row: 0 if (found := value(row)) is None else len(found)
            case ast.Call(ast.Name("int"), [inner], []):
                value = self._compile(inner)
                return lambda row: _whole(value(row))
            case ast.Call(ast.Name("domain"), [inner], []):
                value = self._compile(inner)
                return lambda row: domain_of(value(row))
            case ast.Subscript(inner, place) if not isinstance(place, ast.Slice):
                holder, number = self._compile(inner), self._compile(place)
                return lambda row: _item(holder(row), number(row))
            case ast.IfExp(condition, then, otherwise):
                holds, first, second = map(self._compile, (condition, then, otherwise))
                return lambda row: first(row) if holds(row) else second(row)
            case ast.Call(ast.Attribute(inner, name), items, []) if name in _METHODS:
                return self._method(getattr(str, name), inner, items)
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

    def _holder(self, node: ast.expr) -> Value:
        """What follows `in`. Constants and a file's lines become sets."""
        match node:
            case ast.Call(ast.Name("lines"), [ast.Constant(str(path))], []):
                self.files.append(lines := LineSet(path, self._folder))
                return lambda row: lines
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                with suppress(ValueError, TypeError):
                    constants = Constants(list(map(_constant, items)))
                    return lambda row: constants
        return self._compile(node)

    def _logic(self, is_or: bool, items: list[ast.expr]) -> Value:
        """As in Python, the result is one of the sides: `(score or 0) > 3` compares the score."""
        parts = list(map(self._compile, items))

        def value(row: Sequence[Any]) -> Any:
            for part in parts:
                found = part(row)
                if bool(found) == is_or:  # `or` stops at a true side, and `and` at a false one
                    break
            return found

        return value

    def _arithmetic(self, function: Any, left: ast.expr, right: ast.expr) -> Value:
        first, second = self._compile(left), self._compile(right)

        def value(row: Sequence[Any]) -> Any:
            a, b = as_number(first(row)), as_number(second(row))
            undefined = (
                a is None or b is None or (not b and function in (operator.truediv, operator.mod))
            )
            return None if undefined else function(a, b)

        return value

    def _method(self, method: Any, inner: ast.expr, items: list[ast.expr]) -> Value:
        text, arguments = self._compile(inner), list(map(self._compile, items))

        def value(row: Sequence[Any]) -> Any:
            given = (tuple(v) if type(v := each(row)) is list else v for each in arguments)
            found = text(row)
            if isinstance(found, datetime.date):
                found = found.isoformat()
            try:
                return None if found is None else method(found, *given)
            except ValueError as error:  # such as an empty separator
                raise TypeError(error) from None

        return value
