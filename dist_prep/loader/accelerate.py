"""The public path of the adapter for accelerate."""

from dist_prep.loader.adapters.accelerate import prepare

__all__ = ["prepare"]
