"""The loader under accelerate."""

from collections.abc import Iterator
from typing import Any

from dist_prep.loader.adapters.feed import Feed, fit_to, follow_accelerate, for_validation
from dist_prep.loader.loader import Loader


class _OnDevice(Feed):
    def __init__(self, loader: Loader, accelerator: Any) -> None:
        super().__init__(loader)
        self._accelerator = accelerator

    def __iter__(self) -> Iterator[Any]:
        from accelerate.utils import send_to_device

        follow_accelerate(self._accelerator, self.loader)  # DeepSpeed makes its groups late
        for batch in super().__iter__():
            yield send_to_device(batch, self._accelerator.device, skip_keys="locations")


def prepare(
    accelerator: Any, loader: Loader, model: Any = None, *, validation: bool = False
) -> Feed:
    """Batches on the accelerator's device. Use it in place of `accelerator.prepare(loader)`.

    `save_state` and `load_state` then keep the position; or, for `validation`, every pass starts
    at the first row. Give the `model`, so that the labels suit one from `transformers`.
    """
    fit_to(model, loader)
    follow_accelerate(accelerator, loader)
    feed = _OnDevice(loader, accelerator)
    if validation:
        for_validation(loader)
    else:
        accelerator.register_for_checkpointing(feed)
    return feed
