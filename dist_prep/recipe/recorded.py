"""The tokenizer and the recipe that made a dataset, from what it records."""

from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.encoder import Encoder, Policy
from dist_prep.encoders.load import TokenizerSource, read_tokenizer
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import Manifest, read_run
from dist_prep.recipe import sentences
from dist_prep.recipe.marks import Marks
from dist_prep.recipe.recipe import Recipe


def tokenizer_files(dataset: Dataset, given: str | None) -> TokenizerFiles:
    run, facts = read_run(dataset.prefix), dataset.manifest and dataset.manifest.tokenizer
    name = given or run.get("tokenizer")
    if not isinstance(name, str):
        raise UsageError(
            f"{dataset.prefix}: does not say where its tokenizer is. Pass --tokenizer."
        )
    options = {key: run.get(key) for key in ("preset", "merges", "lowercase")}
    try:
        files = read_tokenizer(TokenizerSource(name, **options))
    except DistPrepError as error:
        raise (
            error if given else DistPrepError(f"{error} If it has moved, pass --tokenizer.")
        ) from None
    if facts and not files.made(facts):
        raise DistPrepError(
            f"{name}: is not the tokenizer that made {dataset.prefix}. Pass --tokenizer."
        )
    return files


def recorded_recipe(manifest: Manifest, files: TokenizerFiles) -> Recipe:
    """On the reference library. The manifest must have a tokenizer and options."""
    facts, options = manifest.tokenizer, manifest.options
    assert facts and options
    policy = Policy(False, False, None, facts.special_tokens, facts.template, "reference")
    model = options.sentences and sentences.read_model(options.sentences)
    marks, encoder = Marks.of(facts.bos, facts.eod), Encoder(files, policy)
    return Recipe(encoder, marks, manifest.token_type, [options], sentence_model=model)
