"""The values that `--where` computes."""

from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_prep.inputs.fields import Flag
from dist_prep.recipe.expressions.compiling import Expression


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
    assert bool(Expression(expression).evaluate([value])) is passes


CONSTANTS = st.sampled_from([0, 1, 2.5, -3, "1", "2.5", "a", "", "2024-01-01", True, False, None])
VALUES = CONSTANTS | st.sampled_from([Decimal("2.5"), date(2024, 1, 1), [1], Flag("false"), " 1"])


@given(VALUES, st.lists(CONSTANTS, max_size=4))
def test_a_set_of_constants_is_the_same_as_comparing_with_each(value, constants):
    one_by_one = any(Expression(f"x == {each!r}").evaluate([value]) for each in constants)
    assert Expression(f"x in {constants!r}").evaluate([value]) == one_by_one
