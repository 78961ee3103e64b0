"""From the values that users give to `Options`, and which options do not go together."""

from collections.abc import Iterator
from typing import Any

from dist_prep.errors import UsageError, check_choice
from dist_prep.options import DECLARED, DEFAULTS, Options
from dist_prep.options.kinds import flag_of

_MOST_GROUP_TOKENS = 10**9


def _against_grouping(given: Options) -> Iterator[str]:
    if not given.is_set("group_by"):
        if given.group_header or given.is_set("group_tokens"):
            yield "--group-header and --group-tokens need --group-by."
    elif given.masked or len(given.keys) > 1 or given.split_sentences:
        yield (
            "--group-by makes one sequence of one text, so it does not go with conversations, "
            "pairs, several --key or --split-sentences."
        )
    elif given.append:
        yield (
            "--group-by does not go with --append, since a new record may belong to an old group. "
            "Append to an ungrouped dataset, and group that."
        )
    elif given.count and given.shuffle:
        yield "--count with --shuffle would take parts of groups. Use --max-tokens."
    elif given.group_tokens > _MOST_GROUP_TOKENS:
        yield "--group-tokens may be at most 1B, since Megatron's lengths have 31 bits."


def contradictions(given: Options) -> Iterator[str]:
    """Each way in which some options do not go together."""
    sources = ("key", "template", "chat", "completion", "chosen")
    if len(flags := [flag_of(name) for name in sources if given.is_set(name)]) > 1:
        yield f"{' and '.join(flags)} each say what a record's text is. Give one."
    if (given.chosen is None) != (given.rejected is None):
        yield "--chosen and --rejected go together."
    if given.chosen and (given.chosen == given.rejected or given.train_on == "all"):
        yield "a pair needs two different fields, and does not go with --train-on all."
    if not given.chosen and (given.prompt is None) != (given.completion is None):
        yield "--prompt and --completion go together."
    if (given.chat_template or given.chat_arg or given.train_on) and not given.masked:
        yield "--chat-template, --chat-arg and --train-on go with --chat."
    if not given.keys or not all(given.keys):
        yield "--key is empty. Name the field that holds the text."
    if given.align_keys and len(given.keys) < 2:
        yield "--align-keys needs two or more --key."
    if given.max_tokens and len(given.keys) > 1:
        yield "--max-tokens needs a single --key, and does not go with pairs."
    if given.append and (given.overwrite or given.count or given.max_tokens):
        yield "--append does not go with --overwrite, --count or --max-tokens."
    parses_a_template = given.is_set("template") and given.special_tokens == "parse"
    if given.split_sentences and (given.masked or parses_a_template):
        yield "--split-sentences does not go with masks, or a template's special tokens."
    if given.is_set("map_depends") and not (given.is_set("map") or given.is_set("score")):
        yield "--map-depends needs --map, or a function in --score."
    yield from _against_grouping(given)
    if given.keep_newlines and not given.split_sentences:
        yield "--keep-newlines needs --split-sentences."
    if given.eod_token is not None and given.no_eod:
        yield "--eod-token and --no-eod contradict each other. Give one."
    if not given.decontaminate and any(
        map(given.is_set, ("decontaminate_key", "ngram", "overlap"))
    ):
        yield "--decontaminate-key, --ngram and --overlap go with --decontaminate."


def parse_options(**given: Any) -> Options:
    """A value of None means the default."""
    parsed = {}
    for name, value in given.items():
        if value is None:
            continue
        declared = DECLARED[name]
        if declared.choices:
            check_choice(flag_of(name), value, *declared.choices)
        if isinstance(DEFAULTS[name], bool):
            value = bool(value)
        parsed[name] = declared.parse(flag_of(name), value) if declared.parse else value
    if parsed.keys() & {"chat", "prompt", "chosen"}:
        parsed.setdefault("train_on", "assistant")
    if "chosen" in parsed:
        parsed["align_keys"] = True
    if any(map(parsed.get, ("near_dedup", "dedup_by", "dedup_against"))):
        parsed["dedup"] = True
    options = Options(**parsed)
    if problem := next(contradictions(options), None):
        raise UsageError(problem)
    return options
