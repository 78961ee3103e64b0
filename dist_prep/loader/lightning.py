"""The loader under Lightning."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch import LightningDataModule

from dist_prep.loader.feed import Feed, SizedFeed, fit_to, for_validation
from dist_prep.loader.loader import Loader

__all__ = ["LoaderModule"]


class _Epochs(SizedFeed):
    """A finite pass for each of Lightning's epochs."""

    def __init__(self, loader: Loader, module: "LoaderModule") -> None:
        super().__init__(loader, ahead=True)
        self._module = module

    def __iter__(self) -> Iterator[Any]:
        # A checkpoint of a pass's last batch may resume in that epoch or in the next.
        loader = self.loader
        if loader._sample == loader._stop and not self._places:
            loader._finished = self._module.trainer.current_epoch > self._module.epoch
        yield from super().__iter__()


class LoaderModule(LightningDataModule):  # type: ignore[misc]
    """Pass it to `fit` as the `datamodule`. Lightning's checkpoints then hold the position."""

    def __init__(self, train: Loader, validation: Loader | None = None) -> None:
        super().__init__()
        self._train = Feed(train, ahead=True) if train._stop is None else _Epochs(train, self)
        self._validation, self.epoch = validation, 0

    def setup(self, stage: str) -> None:
        fit_to(self.trainer.lightning_module, self._train.loader, self._validation)

    def train_dataloader(self) -> Feed:
        return self._train

    def val_dataloader(self) -> Feed | list[Feed]:
        return for_validation(self._validation) if self._validation else []

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer.training:
            self._train.used()
            self.epoch = self.trainer.current_epoch
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "loader": self._train.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epoch = state_dict["epoch"]
        self._train.load_state_dict(state_dict["loader"])
