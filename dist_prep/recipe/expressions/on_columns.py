"""Comparisons of numbers, worked out for a whole batch at once. NaN stands for null."""

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from dist_prep.arrays import Array

Columns = Mapping[str, Array]
OnColumns = Callable[[Columns], Any]
_ORDER = {ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal}


def _divided(above: Any, below: Any) -> Any:
    return above / np.where(below == 0, np.nan, below)


_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: _divided,
}


def number_on_columns(node: ast.expr) -> OnColumns | None:
    match node:
        case ast.Constant(int(constant) | float(constant)):
            return lambda columns: constant
        case ast.Attribute():
            name = ast.unparse(node)
            return lambda columns: columns[name]
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            first, second = number_on_columns(left), number_on_columns(right)
            if first and second:
                return lambda columns: _ARITHMETIC[type(sign)](first(columns), second(columns))
    return None


def condition_on_columns(node: ast.expr) -> OnColumns | None:
    """None if the expression has anything else, and must be evaluated record by record."""
    match node:
        case ast.Compare(left, [order], [right]) if type(order) in _ORDER:
            first, second = number_on_columns(left), number_on_columns(right)
            if first and second:
                return lambda columns: _ORDER[type(order)](first(columns), second(columns))
        case ast.BoolOp(sign, items):
            tests = list(filter(None, map(condition_on_columns, items)))
            join = np.logical_or if isinstance(sign, ast.Or) else np.logical_and
            if len(tests) == len(items):
                return lambda columns: reduce(join, (test(columns) for test in tests))
    return None
