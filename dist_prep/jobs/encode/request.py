"""From what the user asks for to a job's settings."""

from functools import partial

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.datasets.group import names
from dist_prep.datasets.job import TokenizerSource
from dist_prep.errors import UsageError
from dist_prep.jobs.encode.prepare.parents import groups_among, inherit
from dist_prep.jobs.encode.prepare.settings import EncodeSettings, policy_for
from dist_prep.jobs.paths import as_output
from dist_prep.options import Options
from dist_prep.storage.paths import StrPath, without_secrets


def settings_for(
    comm: Communicator,
    inputs: tuple[str, ...],
    output: StrPath,
    tokenizer: TokenizerSource | None,
    options: Options,
) -> EncodeSettings:
    """If the inputs are datasets, their tokenizer and options are the defaults. Collective."""
    policy, parents = policy_for(options), None
    if groups := on_root(comm, "list", partial(groups_among, inputs)):
        options, tokenizer, policy, parents = on_root(
            comm, "list", partial(inherit, groups, options, tokenizer)
        )
    if not tokenizer:
        named = without_secrets(inputs[0]) if inputs else "the input"
        raise UsageError(
            f"--tokenizer is required, since {named} is not a finished dataset, which would bring "
            "its own. Pass it, or check that path."
        )
    prefix = as_output(output, folder=options.is_set("partition_by"), buckets=True)
    prefixes = names.of_keys(prefix, options)
    return EncodeSettings(
        inputs, prefix, prefixes, tokenizer, policy, options, parents=parents
    ).checked()
