"""A changed `--map` function must not reuse old work."""

import functools
import re
import threading

import pytest

from dist_prep.recipe.user_code.functions import function_identity


def with_constant(least):
    class Base:
        LEAST = least

    class Keep(Base):
        def __call__(self, record):
            return self.LEAST

    return Keep()


def with_cached_helper(least):
    helper = functools.cache(lambda: least)
    return lambda record: helper()


def with_static_method(least):
    class Keep:
        run = staticmethod(lambda: least)

    return lambda record: Keep.run()


def with_property(least, kind=property):
    class Keep:
        limit = kind(lambda self: least)

    return lambda record: Keep().limit


def with_cached_property(least):
    return with_property(least, functools.cached_property)


def with_attribute(least):
    class Keep:
        def __init__(self):
            self.least, self.lock = least, threading.Lock()

        def __call__(self, record):
            return self.least

    return Keep()


def with_pattern(least):
    pattern = re.compile("a" * least)
    return lambda record: pattern.search(record)


@pytest.mark.parametrize("make", [each for name, each in vars().items() if name[:5] == "with_"])
def test_a_change_is_seen(make):
    first, again, other = (function_identity(make(least)) for least in (1, 1, 2))
    assert first == again != other


def test_a_variable_that_is_not_set_yet():
    def function(record):
        return later

    assert function_identity(function)
    later = None
