"""Noticing that a trainer is reading a loader without its adapter, and refusing a wrong resume."""

import inspect
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple, Never

from dist_prep.errors import UsageError


class Host(NamedTuple):
    modules: tuple[str, ...]  # how the names of its modules begin
    fault: str
    fix: str


_TRAINER = Host(
    ("transformers.trainer",),
    "Trainer replays a loader's batches on a resume, and does not check its settings",
    "Use dist_prep.loader.trainer.LoaderTrainer in place of Trainer",
)
_ACCELERATE = Host(
    ("accelerate.data_loader",),
    "accelerate reads a batch ahead, so a resume would lose it or start again",
    "Use dist_prep.loader.accelerate.prepare(accelerator, loader)",
)
_LIGHTNING = Host(
    ("lightning.pytorch", "pytorch_lightning"),
    "Lightning reads a batch ahead, so a resume would lose it or start again",
    "Pass datamodule=dist_prep.loader.lightning.LoaderModule(loader)",
)
_HOSTS = {"Trainer": _TRAINER, "accelerate": _ACCELERATE, "Lightning": _LIGHTNING}
SEEK = "To go on from this checkpoint, first call loader.seek(N), where N rows were trained on"


def _callers() -> Iterator[tuple[str, FrameType]]:
    frame: FrameType | None = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield str(frame.f_globals.get("__name__")), frame


def lightning_resumes() -> bool:
    """Whether Lightning is setting up the training data of a run that it took from a checkpoint."""
    for module, frame in _callers():
        if module.endswith(".loops.evaluation_loop"):
            return False
        if module.startswith(_LIGHTNING.modules) and module.endswith(".loops.fit_loop"):
            return bool(frame.f_locals["self"].trainer.ckpt_path)
    return False


def wrong_resume(host: str) -> UsageError:
    known = _HOSTS.get(host, _LIGHTNING)
    return UsageError(f"{known.fault}. {known.fix}. {SEEK}.")


def refused_resume(host: str) -> Iterator[Never]:
    """It raises at the first batch, since Lightning hides an error from `iter` behind its own."""
    raise wrong_resume(host)
    yield


def check_host(world_size: int) -> str | None:
    """The name of the trainer that is calling, if there is one."""
    if not {"accelerate", "lightning", "pytorch_lightning"} & sys.modules.keys():
        return None
    modules = [module for module, _ in _callers()]
    for name, host in _HOSTS.items():
        if not any(module.startswith(host.modules) for module in modules):
            continue
        if world_size > 1 and "accelerate.data_loader" in modules:
            raise UsageError(
                "accelerate would deal this rank's rows among the ranks again, and most would "
                f"never be read. {host.fix}."
            )
        warnings.warn(f"{host.fault}. {host.fix}.", stacklevel=3)
        return name
    return None
