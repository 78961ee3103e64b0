"""The public path of the adapter for Lightning."""

from dist_prep.loader.adapters.lightning import LoaderModule

__all__ = ["LoaderModule"]
