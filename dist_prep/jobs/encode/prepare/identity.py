"""When two runs are the same job. Each answer follows from the effects that the options declare."""

from typing import Any

from dist_prep import version
from dist_prep.datasets.job import Job
from dist_prep.datasets.stored_options import Record, record_of, with_defaults
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.options.kinds import Effect, flag_of
from dist_prep.options.revisions import FIRST, RULES
from dist_prep.output.notes import digest
from dist_prep.recipe import sentences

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
    "filter_hash": "the hash of the rules of --filter",
    "score_hash": "the hash of the models of --score",
    "keep_files": "the hash of what lines() reads in --keep",
    "inherited": "what is taken over from the input datasets",
    "copies_tokens": "the copying of the input datasets' tokens",
    "paths_hash": "the hash of the inputs' values of _path",
    "parents_hash": "the hash of the input datasets",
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


def rules_of(job: Job) -> Described:
    revisions = {**dict.fromkeys(RULES, FIRST), **job.revisions}.items()
    return {f"the revision of dist_prep's rules for {name}": each for name, each in revisions}


def for_append(job: Job, record: Record | None = None) -> Described:
    """All that decides a dataset's documents, but for the rules.

    `record` is what its manifest stores, which may have options that this release does not know.
    """
    facts, record = job.tokenizer_facts, record or record_of(job.options, job.options.keys[0])
    return {
        "--dtype": job.dtype,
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
    }


def _described(job: Job, *effects: Effect) -> Described:
    others = {
        _CALLED.get(name, flag_of(name)): value
        for name, value in job.options.unrecorded(*effects).items()
    }
    others |= {"the list of keys": list(job.options.keys), SENTENCE_MODEL: job.sentence_model_hash}
    return for_append(job) | rules_of(job) | others


def for_job(job: Job) -> Described:
    """All the settings that a finished job depends on."""
    return _described(job, Effect.CHUNKS, Effect.JOB)


def for_chunks(setup: Setup) -> Described:
    """All the settings that a finished chunk depends on.

    The tools are among them, so that a wrong engine's work does not outlive a change of engine.
    """
    encoder = setup.recipe.encoder
    splitter = sentences.version() if setup.settings.options.split_sentences else None
    tools = [version.VERSION, encoder.engine, encoder.tokenizer.library, splitter]
    return _described(setup.job, Effect.CHUNKS) | {
        "the engine": tools,
        "the list of Hive columns whose numbers are text": list(setup.reading.hive_texts),
    }


def chunk_key(setup: Setup) -> bytes:
    """Finished chunks are of use to any run that has the same."""
    shape = setup.tally_shape
    layout = shape.counters, [reason.label for reason in shape.reasons], setup.settings.exchanges
    return digest(for_chunks(setup), setup.recipe.encoder.facts.identity, layout, setup.map_version)
