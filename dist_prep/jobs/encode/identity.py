"""When two runs are the same job. Each answer follows from the effects that the options declare.

chunk_key   finished chunks are of use to any run that has the same
job_key     a finished dataset is "already complete" for a run that has the same
for_append  must be the same for a run that adds to a dataset
"""

from typing import Any

from dist_prep import version
from dist_prep.formats.manifest import TokenizerFacts
from dist_prep.formats.stored_options import Record, all_revisions, record_of, with_defaults
from dist_prep.jobs.encode.destinations import Target
from dist_prep.jobs.encode.setup import Setup
from dist_prep.option_kinds import Effect, flag_of
from dist_prep.options import DEFAULTS
from dist_prep.output.notes import digest
from dist_prep.recipe import sentences
from dist_prep.revisions import FIRST

Described = dict[str, Any]  # each setting's value, by what a message calls it
SENTENCE_MODEL = "the hash of NLTK's sentence model"
# What a message calls a stored value, if that is not a flag of the same name.
_CALLED = {
    "seed": "the shuffle's seed",
    "sentences": "the language of --split-sentences",
    "aligned_with": "the first of the aligned keys",
    "holdout_key": "the key that decides the holdout",
    "text_template": "--template",
    "sample_seed": "the sample's seed",
    "chat": "the chat template's hash",
    "where_files": "the hash of what lines() reads",
    "partition_files": "the hash of what lines() reads in --partition-by",
    "references_hash": "the hash of what --decontaminate reads",
    "against_hash": "the hash of the datasets of --dedup-against",
    "map_depends_hash": "the hash of the files of --map-depends",
    "members": "the choice among archives' members",
}
# These are hashes of code or lists that users go on editing. An append takes their word for them.
OF_THE_USERS_FILES = (
    "--map",
    *(
        _CALLED[name]
        for name in ("map_depends_hash", "where_files", "references_hash", "against_hash")
    ),
)


def rules_of(record: Record) -> Described:
    revisions = all_revisions(record).items()
    return {f"the revision of dist_prep's rules for {name}": each for name, each in revisions}


def describe(facts: TokenizerFacts, record: Record, dtype: str) -> Described:
    """All that decides a dataset's documents, as its manifest has it."""
    return {
        "--dtype": dtype,
        "the tokenizer's hash": facts.sha256[:12],
        **{
            _CALLED.get(name, flag_of(name)): value
            for name, value in with_defaults(record).items()
            if name not in ("partition", "revisions")
        },
        "the BOS id": facts.bos,
        "the EOD id": facts.eod,
        "--special-tokens": facts.special_tokens,
        "the use of the tokenizer's template": facts.template,
        **rules_of(record),
    }


def for_append(setup: Setup, target: Target, facts: TokenizerFacts) -> Described:
    return describe(facts, setup.settings.record_of(target), setup.recipe.dtype.name)


def _described(setup: Setup, *effects: Effect) -> Described:
    s = setup.settings
    others = {flag_of(name): value for name, value in s.options.unrecorded(*effects).items()}
    documents = for_append(setup, s.targets[0], setup.recipe.encoder.facts)
    others |= {"the list of keys": list(s.options.keys), SENTENCE_MODEL: setup.sentence_model_hash}
    return documents | others


def for_job(setup: Setup) -> Described:
    """All the settings that a finished job depends on."""
    return _described(setup, Effect.CHUNKS, Effect.JOB)


def for_chunks(setup: Setup) -> Described:
    """All the settings that a finished chunk depends on.

    The tools are among them, so that a wrong engine's work does not outlive a change of engine.
    """
    encoder = setup.recipe.encoder
    splitter = sentences.version() if setup.settings.options.split_sentences else None
    tools = [version.VERSION, encoder.engine, encoder.tokenizer.library, splitter]
    return _described(setup, Effect.CHUNKS) | {
        "the engine": tools,
        "the list of Hive columns whose numbers are text": list(setup.reading.hive_texts),
    }


def chunk_key(setup: Setup) -> bytes:
    shape = setup.tally_shape
    layout = shape.counters, [reason.label for reason in shape.reasons], setup.settings.exchanges
    return digest(for_chunks(setup), setup.recipe.encoder.facts.identity, layout, setup.map_version)


def _as_in_the_key(record: Record) -> Record:
    """A first revision counts the same, whether it is stored or not."""
    later = {name: each for name, each in all_revisions(record).items() if each != FIRST}
    others = {name: value for name, value in record.items() if name != "revisions"}
    return others | {"revisions": later} if later else others


def job_key(setup: Setup, mtimes: list[int] | None = None) -> str:
    """With `mtimes`, it is the key that the job had when its inputs had those.

    Finished runs have stored it, so the order of its values must stay. An option that is not
    named here joins at the end, and only where it is set.
    """
    options, recipe = setup.settings.options, setup.recipe
    others = options.unrecorded(Effect.CHUNKS, Effect.JOB)
    documents = (
        setup.catalog.digest(mtimes),
        recipe.encoder.facts.identity,
        [_as_in_the_key(record_of(options, key)) for key in options.keys],
        (recipe.dtype.name, others.pop("keep_empty"), others.pop("max_record_size")),
    )
    values = [documents, others.pop("on_error"), others.pop("shard_size")]
    if shard_input := others.pop("shard_input"):
        values += [shard_input, bool(setup.old)]
    values += [{name: value} for name, value in others.items() if value != DEFAULTS[name]]
    return digest(*values).hex()
