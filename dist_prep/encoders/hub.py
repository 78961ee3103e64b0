"""A model's files on the Hugging Face Hub, or in its cache."""

import re
from collections.abc import Callable
from functools import cache

from dist_prep.errors import InputError

Locate = Callable[[str], str | None]  # from a file's name to its path, if it exists


def is_hub_id(name: str) -> bool:
    """ID, or ID@REVISION."""
    found = re.fullmatch(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(@\w[\w./-]*)?", name)
    return bool(found and not re.search(r"\.(json|model(\.v\d\w*)?|txt|tiktoken)$", found[1]))


def on_hub(model: str) -> Locate:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    repo, revision = model.partition("@")[0], model.partition("@")[2] or None

    def not_cached(name: str) -> None:
        """Only the hub can say that a file is absent, though the cache remembers if it did.

        Going on to the next name could give other ids than a run with a network would.
        """
        if try_to_load_from_cache(repo, name, revision=revision) is not None:
            return
        raise InputError(
            f"{model}: no such file or folder, the Hugging Face Hub is out of reach, and its "
            f"cache neither has {name} nor knows that the model lacks it. Check the name; run "
            "once with a network and without HF_HUB_OFFLINE; or name a local folder or file."
        ) from None

    @cache
    def locate(name: str) -> str | None:
        try:
            return str(hf_hub_download(repo, name, revision=revision))
        except LocalEntryNotFoundError as error:
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
                not_cached(name)
        except EntryNotFoundError:
            pass
        except Exception as error:
            what = "the name and the revision" if revision else "the name"
            raise InputError(
                f"{model}: no such file or folder, and the Hugging Face Hub did not serve it "
                f"({type(error).__name__}). Check {what}; "
                "a gated model needs HF_TOKEN, and a node with no network needs a local folder or "
                "HF_HUB_OFFLINE=1."
            ) from None
        return None

    return locate
