"""The values that `--where` computes."""

from decimal import Decimal

import pytest

from dist_prep.recipe.expressions import Expression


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
