"""`--where`: a few of Python's expressions, turned into functions of a record's fields."""

import ast
import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from dist_prep.errors import UsageError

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
_METHODS = ("startswith", "endswith", "lower", "strip")


def _number(value: Any) -> Any:
    """CSV has only texts, so one that spells a number counts as that number."""
    if type(value) is not str:
        if value is None or isinstance(value, int | float):
            return value
        if type(value) is Decimal:  # a table's column, beside constants that are floats
            return int(value) if value == value.to_integral_value() else float(value)
        raise TypeError(f"{value!r:.40} is not a number")
    try:
        if value.removeprefix("-").isdecimal():
            return int(value)
        return float(value) if value.strip() else None
    except ValueError:
        raise TypeError(f"{value!r:.40} is not a number") from None


def _equal(a: Any, b: Any) -> bool:
    if type(a) is not type(b) and {type(a), type(b)} & {int, float}:
        try:
            return bool(_number(a) == _number(b))
        except TypeError:
            return False
    return bool(a == b)


def _within(a: Any, b: Any) -> bool:
    if isinstance(b, list):
        return any(_equal(a, each) for each in b)
    return a is not None and b is not None and a in b


def _comparison(op: ast.cmpop) -> Callable[[Any, Any], bool]:
    if order := _ORDER.get(type(op)):

        def ordered(a: Any, b: Any) -> bool:
            a, b = (a, b) if type(a) is type(b) is str else (_number(a), _number(b))
            return a is not None and b is not None and order(a, b)

        return ordered
    test = _within if isinstance(op, ast.In | ast.NotIn) else _equal
    return test if isinstance(op, ast.In | ast.Eq | ast.Is) else lambda a, b: not test(a, b)


class Expression:
    """`evaluate` takes a record's values of `fields`, in that order."""

    def __init__(self, expression: str) -> None:
        self.fields: list[str] = []
        try:
            self.evaluate = self._compile(ast.parse(expression.strip(), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            if isinstance(error, UsageError):
                raise
            why = getattr(error, "msg", "it is too deep")
            raise UsageError(
                f"--where {expression!r} is not an expression ({why}). "
                'Write it as in Python, such as: score >= 3 and lang == "en".'
            ) from None
        if not self.fields:
            raise UsageError(f"--where {expression!r} names no field. Check its quotation marks.")

    def _path(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("field"), [ast.Constant(str(name))], []):
                return name
            case ast.Attribute(inner, name) | ast.Subscript(inner, ast.Constant(str(name))):
                return (path := self._path(inner)) and f"{path}.{name}"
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
                a, b, test = self._compile(left), self._compile(right), _comparison(comparison)
                return lambda row: test(a(row), b(row))
            case ast.Compare(left, ops, rights):
                links = zip([left, *rights], ops, rights, strict=False)
                return self._compile(
                    ast.BoolOp(ast.And(), [ast.Compare(x, [o], [y]) for x, o, y in links])
                )
            case ast.Call(ast.Name("len"), [inner], []):
                value = self._compile(inner)
                return lambda row: 0 if (found := value(row)) is None else len(found)
            case ast.Call(ast.Attribute(inner, name), items, []) if name in _METHODS:
                return self._method(getattr(str, name), inner, items)
        raise UsageError(
            f"--where cannot do {ast.unparse(node)!r:.80}. It has fields, constants, lists, "
            f"comparisons, in, and, or, not, + - * / %, len() and .{'(), .'.join(_METHODS)}(). "
            "For more, use --map."
        )

    def _logic(self, decisive: bool, items: list[ast.expr]) -> Value:
        """As in Python, it gives an operand, so that `(score or 0) > 3` compares the score."""
        parts = list(map(self._compile, items))

        def value(row: Sequence[Any]) -> Any:
            for part in parts:
                if bool(found := part(row)) is decisive:
                    break
            return found

        return value

    def _arithmetic(self, function: Any, left: ast.expr, right: ast.expr) -> Value:
        first, second = self._compile(left), self._compile(right)

        def value(row: Sequence[Any]) -> Any:
            a, b = _number(first(row)), _number(second(row))
            undefined = (
                a is None or b is None or (not b and function in (operator.truediv, operator.mod))
            )
            return None if undefined else function(a, b)

        return value

    def _method(self, method: Any, inner: ast.expr, items: list[ast.expr]) -> Value:
        text, arguments = self._compile(inner), list(map(self._compile, items))

        def value(row: Sequence[Any]) -> Any:
            given = (tuple(v) if type(v := each(row)) is list else v for each in arguments)
            return None if (found := text(row)) is None else method(found, *given)

        return value
