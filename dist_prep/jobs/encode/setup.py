"""What a run has in hand before it touches its output: the inputs, the recipe and its identity."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from dist_prep import __version__
from dist_prep.arrays import DType
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.encoders.encoder import Encoder, token_type
from dist_prep.encoders.load import read_chat_setup, read_tokenizer
from dist_prep.formats.input_records import InputRecord
from dist_prep.formats.manifest import Manifest
from dist_prep.formats.stored_json import stated
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.readers import FORMATS, TAR, TEXT, ZIP
from dist_prep.inputs.survey import list_inputs, members_chosen
from dist_prep.jobs.encode.changes import Described, describe_inputs, describe_settings
from dist_prep.jobs.encode.settings import EncodeSettings
from dist_prep.jobs.encode.tally import chunk_tally
from dist_prep.jobs.output.notes import digest
from dist_prep.jobs.output.publishing import output_test
from dist_prep.recipe import sentences
from dist_prep.recipe.chat import DATE, chat_identity
from dist_prep.recipe.functions import function_identity, load_function
from dist_prep.recipe.marks import Marks
from dist_prep.recipe.opened_files import OpenedFiles
from dist_prep.recipe.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    settings: EncodeSettings
    catalog: Catalog
    recipe: Recipe
    old: dict[str, Manifest] = field(default_factory=dict)  # what an append adds to, by prefix
    old_inputs: list[InputRecord] = field(default_factory=list)  # and what that was made from
    opened: OpenedFiles | None = None  # the files that --map reads
    map_epoch: str = ""  # see `map_files`

    def first_shard(self, prefix: str) -> int:
        last = self.old[prefix].shards[-1].suffix if prefix in self.old else None
        return 0 if last is None else 1 + int((last or "-0").split("-")[1])

    @property
    def tally_type(self) -> DType:
        where = self.recipe.where
        return chunk_tally(len(self.recipe.keys), len(where.fields) if where else 0)

    @property
    def work_key(self) -> bytes:
        """Finished work is of use to any run that has the same."""
        layout = str(self.tally_type), self.settings.exchanges
        return digest(self.rules, self.tools, layout, self.map_epoch)

    @property
    def rules(self) -> tuple[object, ...]:
        """All that decides what becomes of a record."""
        s, recipe = self.settings, self.recipe
        options = [stated(s.options_of(key)) for key in s.prefixes]
        return (
            recipe.encoder.facts.identity,
            options,
            (recipe.dtype.name, s.keep_empty, s.max_record),
        )

    @cached_property
    def identity(self) -> str:
        return self.identity_at(None)

    def identity_at(self, mtimes: list[int] | None) -> str:
        """All that decides the output files. Finished runs have stored it, so it must not move.

        With `mtimes`, it is the identity that the job had when its inputs had those.
        """
        s = self.settings
        later = [s.shard_input, bool(self.old)] if s.shard_input else []
        inputs = self.catalog.digest(mtimes)
        return digest((inputs, *self.rules), s.on_error, s.shard_size, *later).hex()

    @property
    def tools(self) -> tuple[object, ...]:
        """Work of a wrong engine must not survive the switch to --engine reference."""
        encoder, splits = self.recipe.encoder, self.settings.options.sentences
        return (
            __version__,
            encoder.engine,
            encoder.tokenizer.library,
            splits and sentences.version(),
        )

    def described(self) -> Described:
        s, recipe = self.settings, self.recipe
        found = describe_settings(
            recipe.encoder.facts, s.options_of(recipe.keys[0]), recipe.dtype.name
        )
        others = {"--max-record-size": s.max_record, "--shard-size": s.shard_size}
        others["--shard-input"] = s.shard_input
        return found | others | {"the list of keys": recipe.keys, "--on-error": s.on_error}

    def described_inputs(self) -> Described:
        return describe_inputs(self.catalog.facts(), self.catalog.mtimes.tolist())

    def announce(self) -> None:
        encoder = self.recipe.encoder
        why = f" (no faster engine: {encoder.why_slow})" if encoder.why_slow else ""
        log.info("engine: %s%s", encoder.engine, why)
        marks = {"in front of": encoder.bos, "after": encoder.eod}
        added = [f"{mark[0]} (id {mark[1]}) {where}" for where, mark in marks.items() if mark]
        log.info("adding %s each document", " and ".join(added) or "nothing to")
        if any(encoder.template):
            log.info(
                "the tokenizer's template adds %s before and %s after each text", *encoder.template
            )
        if encoder.eod and encoder.template[1][-1:] == [encoder.eod[1]]:
            log.warning(
                "each document ends in %s twice, as in Megatron-LM. For one, drop --append-eod or "
                "pass --tokenizer-hf-no-include-special-tokens",
                encoder.eod[0],
            )


def set_up(comm: Communicator, s: EncodeSettings, copy: str | None = None) -> Setup:
    """`copy` holds what came on standard input. Collective."""
    # Under --count, a file that is never reached must not fail the job.
    check = s.options.count is None or s.options.seed is not None
    catalog = list_inputs(
        comm,
        [copy] if copy else s.inputs,
        s.data_root,
        output_test(s.datasets),
        reading=s.reading,
        check=check,
    )
    s = replace(s, options=replace(s.options, members=members_chosen(catalog, s.reading)))
    has_text = np.isin(catalog.formats, [FORMATS.index(each) for each in (TEXT, TAR, ZIP)]).any()
    if s.options.text_unit and not has_text and comm.rank == 0:
        log.warning("--text-unit has no effect, since no input is plain text")
    files, model = on_root(comm, "load", partial(read_tokenizer, s.tokenizer)), None
    if s.options.sentences:
        model = on_root(comm, "load", partial(sentences.read_model, s.options.sentences))
    function = chat = opened = None
    if s.function:
        opened = OpenedFiles()
        with Phase(comm, "load"), opened.watching():
            function = load_function(s.function)
        identity = on_root(comm, "load", partial(function_identity, function))
        s = replace(s, options=replace(s.options, map=identity))
        function = opened.watched(function)
    if s.options.chat:
        chat = on_root(comm, "load", partial(read_chat_setup, s.tokenizer, s.chat_template))
        s = replace(s, options=replace(s.options, chat=chat_identity(chat), chat_date=DATE))
    with Phase(comm, "load"):
        encoder = Encoder(files, s.policy, check=False)
        facts, options = encoder.facts, [s.options_of(key) for key in s.prefixes]
        marks, dtype = Marks.of(facts.bos, facts.eod), token_type(s.dtype, facts.vocab_size)
        recipe = Recipe(
            encoder,
            marks,
            dtype,
            options,
            keep_empty=s.keep_empty,
            sentence_model=model,
            function=function,
            chat=chat,
        )
    return Setup(s, catalog, recipe, opened=opened)
