"""The original texts of stored documents, for the jobs that judge, change or export them."""

from dataclasses import dataclass
from functools import lru_cache

from dist_prep.columns.documents import Documents, Per
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import edges, gather
from dist_prep.columns.texts import Texts
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.spelling import TextSpeller


@lru_cache(maxsize=4)
def _speller(files: TokenizerFiles, whose: str, parses_specials: bool) -> TextSpeller:
    return TextSpeller(files, whose, parses_specials=parses_specials)


@dataclass(frozen=True)
class StoredTexts:
    """For the documents of one tokenizer. It can be sent to other ranks."""

    files: TokenizerFiles
    marks: Marks  # around each document
    parses_specials: bool
    whose: str  # for messages

    @property
    def speller(self) -> TextSpeller:
        """Raises DistPrepError if the tokenizer loses some of a text."""
        return _speller(self.files, self.whose, self.parses_specials)

    def of(self, documents: Documents) -> Texts:
        tokens = documents["tokens"]
        starts, stops = self.marks.bodies(documents.bounds()[Per.TOKEN], tokens.take)
        return self.speller.texts(gather(tokens, starts, stops - starts), edges(stops - starts))
