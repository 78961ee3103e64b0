"""All the C. It is optional: without a compiler, the reference libraries and NumPy stand in."""

from contextlib import suppress

BUILT = False
with suppress(ImportError):
    from dist_prep.native import _native as c

    BUILT = True

__all__ = ["BUILT", "c"]
