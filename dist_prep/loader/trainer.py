"""The public path of the adapter for the `Trainer` of `transformers`."""

from dist_prep.loader.adapters.trainer import LoaderTrainer

__all__ = ["LoaderTrainer"]
