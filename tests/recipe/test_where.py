"""The values that `--where` computes."""

import gc
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from dist_prep.inputs.fields import Flag
from dist_prep.recipe.expressions.compiling import Expression
from dist_prep.recipe.steps import Drops, evaluated


@pytest.mark.parametrize(
    ("expression", "value", "passes"),
    [
        ("(x or 0) > 3", 7, True),
        ("(x or 0) < 3", 7, False),
        ("(x or 0) < 3", None, True),
        ("(x and 5) == 5", 2, True),
        ('(x or "en") == "en"', None, True),
        ("1 < x < 3", 3, False),
        ("x > 3", Decimal("4.5"), True),
        ("x == 0.1", Decimal("0.1"), True),
        ("x == 1", [1], False),
        ("x == 0", None, False),
        ("x == -9007199254740993", "-9007199254740993", True),
    ],
)
def test_values(expression, value, passes):
    assert bool(Expression(expression)([[value]])[0]) is passes


CONSTANTS = st.sampled_from([0, 1, 2.5, -3, "1", "2.5", "a", "", "2024-01-01", True, False, None])
VALUES = CONSTANTS | st.sampled_from([Decimal("2.5"), date(2024, 1, 1), [1], Flag("false"), " 1"])


@given(VALUES, st.lists(CONSTANTS, max_size=4))
def test_a_set_of_constants_is_the_same_as_comparing_with_each(value, constants):
    one_by_one = any(Expression(f"x == {each!r}")([[value]])[0] for each in constants)
    assert Expression(f"x in {constants!r}")([[value]])[0] == one_by_one


WHOLE = st.integers(-3, 3) | st.sampled_from([2**31, 2**53 + 1, -(2**63), 2**64])
FRACTIONS = st.sampled_from([0.0, 0.5, -2.0, 2.0**53, 1e308])
FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "2", "0.5"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *(f"({{}} {sign} {{}})" for sign in [*"+-*/%<", ">=", "==", "!=", "and", "or"]),
                *("(not {})", "(-{})", "({} if {} else {})"),
            ]
        ),
        *[inner] * 3,
    ),
    max_leaves=9,
).filter(lambda formula: "x" in formula and "y" in formula)


@given(FORMULAS, st.data())
def test_columns_give_what_python_gives_for_each_record(formula, data):
    kinds = [data.draw(st.sampled_from([WHOLE, FRACTIONS, WHOLE | FRACTIONS])) for _ in "xy"]
    records = data.draw(st.lists(st.tuples(*kinds), min_size=1, max_size=4))
    records = [dict(zip("xy", each, strict=True)) for each in records]
    try:
        expected = [eval(formula.replace("(-", "(0-"), {}, each) for each in records]
    except ArithmeticError:  # a division by zero is null here
        reject()
    expression = Expression(formula)
    found = expression([[each[name] for each in records] for name in expression.fields])
    assert list(map(repr, found.tolist())) == list(map(repr, expected))


def test_only_the_records_that_have_no_value_are_faults():
    drops, column = Drops(), [4, "many", 1, 7, [], 2]
    found = evaluated(Expression("x > 3"), [column], drops, "no")
    assert found.tolist() == [True, None, False, True, None, False]
    assert list(drops.faults) == [1, 4]


def test_a_batch_leaves_no_cycle_behind():
    """The commands collect garbage seldom, so a cycle would keep many batches' values."""
    expression = Expression("x > 3 or x % 2")
    gc.collect()
    gc.disable()
    try:
        evaluated(expression, [[4, "many", 1]], Drops(), "no")
        assert gc.collect() == 0
    finally:
        gc.enable()
