"""A job whose inputs are datasets: finding those, and what it takes over from them."""

import glob
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from dist_prep.columns.ragged import edges
from dist_prep.datasets.dataset import Dataset, as_prefix
from dist_prep.datasets.group.opening import Group, Member, open_group, several_at
from dist_prep.datasets.group.record import read_partitions
from dist_prep.datasets.input_records import under_one_root
from dist_prep.datasets.job import Ancestor, TokenizerSource
from dist_prep.datasets.manifest import Counts, TokenizerFacts, other_tokenizer, read_manifest
from dist_prep.datasets.members import GROUP, MEMBERS, differing_fields, is_grouped
from dist_prep.datasets.shard_files import HASHES, SKETCHES, Sidecar
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.encoder import Encoder, Policy
from dist_prep.encoders.load import read_known_tokenizer, read_tokenizer
from dist_prep.errors import InputError, UsageError
from dist_prep.inputs.file_formats import format_named
from dist_prep.inputs.files.classify import is_ours
from dist_prep.inputs.files.names import Choice
from dist_prep.inputs.files.token_splits import TokenSplits, among_others
from dist_prep.inputs.parents import Parent, Parents
from dist_prep.inputs.stored_texts import StoredTexts
from dist_prep.jobs.encode.prepare.settings import policy_for
from dist_prep.options import DEFAULTS, Options
from dist_prep.options.kinds import flag_of
from dist_prep.options.values import name_and_formula
from dist_prep.output.notes import digest
from dist_prep.recipe.recorded import refuse_masked, stored_texts, tokenizer_files
from dist_prep.recipe.steps import make_steps
from dist_prep.recipe.steps.keep import Keep
from dist_prep.recipe.steps.stored import needs_text
from dist_prep.storage import store
from dist_prep.storage.paths import real

log = logging.getLogger(__name__)
# With one of these the text is another, so nothing that was made from it can be copied.
_CHANGE_THE_TEXT = (
    "key",
    "map",
    "template",
    "chat",
    "prompt",
    "chosen",
    "split_sentences",
    "filter",
    "redact",
)
_CHOOSE_MARKS = ("bos", "no_eod", "eod_token", "special_tokens")
_SHAPE_OF_MASKS = (
    "chat",
    "prompt",
    "completion",
    "chosen",
    "rejected",
    "train_on",
    "chat_hash",
    "chat_date",
    "chat_arg",
)
_FOR_RAW_FILES = ("include", "exclude", "data_root", "text_unit", "quoting")


def _group_named(path: str) -> Group | None:
    """None for anything that could be raw input, such as a corpus with its output's name."""
    if path == "-" or (format_named(path)[1] and not path.endswith(".json")):
        return None
    status = store.find(path)
    if status and status.kind == "folder":
        if read_partitions(path):
            return several_at(path)
        if store.is_far(path):  # credentials may reach nothing beside it
            return None
        if not set(store.children(path)) <= {"cache"}:  # Megatron's, beside a dataset of its name
            return None if read_manifest(path.rstrip("/")) else several_at(path)
    elif (status and as_prefix(path) == path) or (not status and glob.has_magic(path)):
        return None
    prefix = as_prefix(path)
    is_pair = store.is_file(prefix + ".bin") and store.is_file(prefix + ".idx")
    return open_group(prefix) if is_pair or read_manifest(prefix) else several_at(path)


def groups_among(inputs: Sequence[str]) -> list[Group]:
    """There are none if the inputs are raw files, among which a shell may have named ours too."""
    ends = [path for path in dict.fromkeys([*inputs[:1], *inputs[-1:]]) if _group_named(path)]
    if not ends:
        return []
    groups = dict(zip(inputs, map(_group_named, inputs), strict=True))
    if raw := [path for path, group in groups.items() if not group and not is_ours(path)]:
        if all(map(store.is_file, ends)):
            return []
        raise InputError(
            f"{ends[0]} is a dataset, and {raw[0]} is not. Encode the raw files first, and then "
            "name both datasets."
        )
    return list({real(group.path): group for group in groups.values() if group}.values())


def _tables(groups: list[Group], split: str | None) -> list[tuple[Group, tuple[Member, ...]]]:
    """Each has a dataset for each key. Only `split` mixes held-out data with training data."""
    found = dict[str, tuple[Group, tuple[Member, ...]]]()
    for group in groups:
        first = group.members[0]
        keys = first.dataset.job.options.keys if first.dataset.job and not group.is_one else ()
        if len(keys) > 1 and first.dataset.job and first.dataset.job.options.align_keys:
            tables = list(
                zip(*([e for e in group.members if e.key == key] for key in keys), strict=True)
            )
        else:
            tables = [
                (each,)
                for each in (group.with_holdouts if group.is_one else group.of_one_key(None))
            ]
        for table in tables:
            found.setdefault(real(table[0].prefix), (group, table))
    prefixes = [table[0].prefix for _, table in found.values()]
    labels = TokenSplits().of_datasets(prefixes)
    if split:
        return [
            each
            for each, label in zip(found.values(), labels, strict=True)
            if Choice(split).takes_split(label)
        ]
    named = [
        n
        for n, (group, table) in enumerate(found.values())
        if table[0].side == "train" or table[0].prefix == group.path
    ]
    if held_out := among_others([prefixes[n] for n in named], [labels[n] for n in named]):
        raise InputError(
            f"{held_out}: is held-out data, and other inputs are of another split. Pass --split "
            "train to leave it out, or --split all to mix them."
        )
    return list(found.values())


def _common(members: Sequence[Member], name: str) -> Any:
    """The value of an option that all were made with; or its default."""
    values = {
        getattr(each.dataset.job.options, name) if each.dataset.job else DEFAULTS[name]
        for each in members
    }
    return values.pop() if len(values) == 1 else DEFAULTS[name]


def _kept_names(dataset: Dataset) -> list[str]:
    if dataset.job:
        options = dataset.job.options
        of_groups = [GROUP, MEMBERS] if options.is_set("group_by") else []
        return [*of_groups, *(name_and_formula(each)[0] for each in options.keep)]
    places = (
        range(0, dataset.size.documents, dataset.size.documents // 1000 + 1)
        if dataset.size.field_bytes
        else ()
    )
    return list(dict.fromkeys(name for at in places for name in dataset.fields(at, at + 1)[0]))


def _shape(tables: list[tuple[Group, tuple[Member, ...]]], options: Options) -> dict[str, Any]:
    """The options that the child takes over, so that it has its parents' datasets."""
    firsts, taken = [table[0] for _, table in tables], dict[str, Any]()
    if len({(len(table), table[0].dataset.masked) for _, table in tables}) > 1:
        raise InputError(
            "the input datasets differ in their keys or their loss masks. Encode them apart, or "
            "join them with `dist-prep merge`."
        )
    if len(tables[0][1]) > 1:
        taken |= {"key": _common(firsts, "key"), "align_keys": True}
    if firsts[0].dataset.masked and (len(tables[0][1]) > 1 or not _common(firsts, "chosen")):
        taken |= {name: _common(firsts, name) for name in _SHAPE_OF_MASKS}
    if not options.holdout and not options.split and any(each.side == "train" for each in firsts):
        shares = [each.dataset.job.options.holdout for each in firsts if each.dataset.job]
        taken["holdout"] = max(filter(None, shares), default=None)
    is_partition = [bool(table[0].partition) and not group.is_one for group, table in tables]
    if not options.is_set("partition_by") and any(is_partition):
        taken["partition_by"] = _common(firsts, "partition_by") if all(is_partition) else None
        if not taken["partition_by"]:
            raise InputError(
                "the input datasets are not partitioned alike. Pass --partition-by, or encode "
                "them apart."
            )
    return {name: value for name, value in taken.items() if value != DEFAULTS[name]}


def _policy_like(facts: TokenizerFacts, options: Options) -> Policy:
    return Policy(
        bos=facts.bos is not None,
        bos_id=facts.bos,
        eod=facts.eod is not None,
        eod_token=facts.eod,
        special_tokens=facts.special_tokens,
        template=facts.template,
        engine=options.engine,
    )


def _fingerprints(datasets: list[Dataset], options: Options) -> list[Sidecar]:
    """Those that all have, and that say what this job's would."""
    manifests = [each.manifest for each in datasets if each.manifest]
    compared = {each.compared_by for each in manifests} | (
        {options.dedup_by} if options.dedup else set()
    )
    if len(compared) != 1:
        return []
    kinds = [HASHES, SKETCHES] if len({each.sketches for each in manifests}) == 1 else [HASHES]
    return [kind for kind in kinds if all(kind in each.files for each in datasets)]


def _ancestor(group: Group, inputs: tuple[int, int]) -> Ancestor:
    dataset = group.members[0].dataset
    counts = (
        dataset.manifest.counts if dataset.manifest else Counts(dataset.size.documents, 0, {}, 0)
    )
    return Ancestor(
        group.path,
        identity_of(group),
        dataset.job,
        counts,
        inputs,
        dataset.run.chat,
        dataset.parents,
    )


def identity_of(group: Group) -> str:
    return digest([each.dataset.identity() for each in group.with_holdouts]).hex()[:16]


def _parents(tables: list[tuple[Group, tuple[Member, ...]]], options: Options) -> Parents:
    groups = {group.path: group for group, _ in tables}
    records = {
        path: tuple(group.members[0].dataset.input_records()) for path, group in groups.items()
    }
    lists = list(dict.fromkeys(records.values()))  # datasets of the same files share their inputs
    firsts = dict(zip(lists, edges(list(map(len, lists))).tolist(), strict=False))
    spans = {path: (firsts[each], firsts[each] + len(each)) for path, each in records.items()}
    each = [
        Parent(
            tuple(member.dataset for member in table),
            is_held_out=bool(options.holdout)
            and table[0].side == "valid"
            and table[0].prefix != group.path
            and not options.split,
            partition=(table[0].partition or "").encode(),
            first_input=spans[group.path][0],
        )
        for group, table in tables
    ]
    return Parents(
        each,
        text_fields=options.keys if len(each[0].datasets) > 1 else ("text",),
        inputs=lists[0] if len(lists) == 1 else under_one_root(lists),
        named_folders=frozenset(name for one in each for name in one.datasets[0].run.named_folders),
        ancestors=tuple(_ancestor(group, spans[path]) for path, group in groups.items()),
    )


class Inheritance(NamedTuple):
    """A child's settings, as far as its parents decide them."""

    options: Options
    tokenizer: TokenizerSource
    policy: Policy
    parents: Parents


def inherit(
    groups: list[Group], options: Options, tokenizer: TokenizerSource | None
) -> Inheritance:
    """Rank 0 only."""
    if idle := next(filter(options.is_set, _FOR_RAW_FILES), None):
        raise UsageError(
            f"{flag_of(idle)} is for raw files, and the inputs are datasets. Choose documents "
            "with --where."
        )
    if not (tables := _tables(groups, options.split)):
        raise InputError(f"no dataset is of the split {options.split}. Check --split, or drop it.")
    datasets = [member.dataset for _, table in tables for member in table]
    known = {each.prefix: each.manifest.tokenizer if each.manifest else None for each in datasets}
    if not tokenizer and (differing := other_tokenizer(known)):
        raise UsageError(
            f"{' and '.join(differing)} have different tokenizers. Pass --tokenizer, and all are "
            "encoded with that one."
        )
    facts, policy = known[datasets[0].prefix], policy_for(options)
    files = (
        read_known_tokenizer(tokenizer, facts) if tokenizer else tokenizer_files(datasets[0], None)
    )
    keeps_tokenizer = all(files.made(each) for each in known.values() if each)
    if (
        facts
        and keeps_tokenizer
        and not any(map(options.is_set, _CHOOSE_MARKS))
        and not options.masked
    ):
        policy = _policy_like(facts, options)
    elif facts and not options.special_tokens:
        policy = replace(policy, special_tokens=facts.special_tokens, asks_if_framed=False)
    ours = Encoder(files, replace(policy, engine="reference")).facts
    copies = not any(map(options.is_set, _CHANGE_THE_TEXT)) and keeps_tokenizer
    copies = copies and all(has_marks(dataset, ours) for dataset in datasets)
    taken = _shape(tables, options)
    names_kept = dict.fromkeys(name for each in datasets for name in _kept_names(each))
    own_names = {name_and_formula(each)[0] for each in options.keep}
    if grouped := [each for each in datasets if is_grouped(each)]:
        _refuse_what_groups_have_lost(grouped, options)
        own_names |= set() if copies else {MEMBERS}  # their places are those of the old tokens
    keep = (*(name for name in names_kept if name not in own_names), *options.keep)
    options = replace(options, **taken, inherited=tuple(taken), copies_tokens=copies, keep=keep)
    is_held_out = all(each.manifest and each.manifest.has_only_held_out for each in datasets)
    options = replace(options, of_held_out=is_held_out and options.split != "all")
    parents = replace(
        _parents(tables, options), fingerprints=_fingerprints(datasets, options) if copies else ()
    )
    if not copies or uses_text(options, parents):
        parents = _with_texts(parents, files, ours.eod)
    parents_hash = digest([each.identity() for each in datasets]).hex()[:16]
    source = tokenizer or datasets[0].run.tokenizer_source
    source = replace(source, alone=bool(facts) and keeps_tokenizer and files != _as_named(source))
    return Inheritance(replace(options, parents_hash=parents_hash), source, policy, parents)


def _refuse_what_groups_have_lost(grouped: list[Dataset], options: Options) -> None:
    first, steps = grouped[0], (each for each in make_steps(options) if not isinstance(each, Keep))
    named = {name for step in steps for name in step.fields}
    lost = [e for e in differing_fields(grouped) if any(f"{n}.".startswith(f"{e}.") for n in named)]
    if not lost and not options.is_set("group_by"):
        return
    why = f"the members of its groups differ in {min(lost)}" if lost else "is grouped already"
    stages: list[Dataset | Ancestor] = [first]
    while stages and not (stages[0].job and stages[0].job.options.is_set("group_by")):
        stages = list(stages[0].parents)
    parents = stages[0].parents if stages else ()
    source = " and ".join(each.output for each in parents) or "the raw input"
    raise UsageError(f"{first.prefix}: {why}. Run this job on {source}, and group there.")


def _as_named(source: TokenizerSource) -> TokenizerFiles | None:
    """A dataset may be older than the files that stand beside its tokenizer."""
    with suppress(InputError):
        return read_tokenizer(source)
    return None


def has_marks(dataset: Dataset, wanted: TokenizerFacts) -> bool:
    """Whether its documents have the BOS and the EOD that a job would give them."""
    if facts := dataset.manifest and dataset.manifest.tokenizer:
        return replace(facts, sha256=wanted.sha256).identity == wanted.identity
    tokens = dataset.document(dataset.document_at(0))
    return wanted.bos in (None, tokens[0]) and wanted.eod in (None, tokens[-1])


def uses_text(options: Options, parents: Parents) -> bool:
    named = [name for step in make_steps(options) for name in step.fields]
    is_named = any(name in parents.text_fields and name not in options.keep for name in named)
    return is_named or needs_text(options, [each.column for each in parents.fingerprints])


def _with_texts(parents: Parents, given: TokenizerFiles, eod: int | None) -> Parents:
    """Refuses the datasets whose text cannot be had."""
    found, each = dict[object, StoredTexts](), []
    for parent in parents.each:
        refuse_masked(dataset := parent.datasets[0])
        facts = dataset.manifest and dataset.manifest.tokenizer
        if (kind := (facts, dataset.size.sequences == dataset.size.documents)) not in found:
            files = given if not facts or given.made(facts) else tokenizer_files(dataset, None)
            found[kind] = stored_texts(dataset, files, dataset.prefix, eod)
        each.append(replace(parent, texts=found[kind]))
    return replace(parents, each=each)
