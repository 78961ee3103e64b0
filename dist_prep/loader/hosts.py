"""Noticing that a trainer is reading a loader without its adapter."""

import sys
import warnings

from dist_prep.errors import UsageError

# By how the name of a module on the call stack begins; the first that is there speaks.
_HOSTS: dict[str | tuple[str, ...], tuple[str, str]] = {
    "transformers.trainer": (
        "Trainer replays a loader's batches on a resume, and does not check its settings",
        "Use dist_prep.loader.trainer.LoaderTrainer in place of Trainer",
    ),
    "accelerate.data_loader": (
        "accelerate reads a batch ahead, so a resume would lose it or start again",
        "Use dist_prep.loader.accelerate.prepare(accelerator, loader)",
    ),
    ("lightning.pytorch", "pytorch_lightning"): (
        "Lightning reads a batch ahead, so a resume would lose it or start again",
        "Pass datamodule=dist_prep.loader.lightning.LoaderModule(loader)",
    ),
}


def check_host(world_size: int) -> None:
    if not {"accelerate", "lightning", "pytorch_lightning"} & sys.modules.keys():
        return
    modules, frame = [], sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        modules.append(str(frame.f_globals.get("__name__")))
    for start, (fault, fix) in _HOSTS.items():
        if any(name.startswith(start) for name in modules):
            if world_size > 1 and "accelerate.data_loader" in modules:
                raise UsageError(
                    "accelerate would deal this rank's rows among the ranks again, and most would "
                    f"never be read. {fix}."
                )
            warnings.warn(f"{fault}. {fix}.", stacklevel=3)
            return
