import fcntl

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.make_corpus import fetch_tokenizers
from tests.helpers import TOKENIZERS, real_texts, share_tokenizers, write_jsonl
from tests.loading import write_sources
from tests.team import Alone, team

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
share_tokenizers()


@pytest.fixture(scope="session", autouse=True)
def _real_tokenizers():
    TOKENIZERS.mkdir(parents=True, exist_ok=True)
    with open(TOKENIZERS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fetch_tokenizers(TOKENIZERS)


@pytest.fixture(autouse=True)
def _private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def sources(tmp_path_factory, _real_tokenizers):
    return write_sources(tmp_path_factory.mktemp("sources"))


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in" / "corpus.jsonl", real_texts())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "web"


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, whose own name is that of no split."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def _three_ranks(_real_tokenizers):
    with team(3) as three:
        yield three


@pytest.fixture(params=[1, 3], ids=["1 rank", "3 ranks"])
def ranks(request, here):
    """Runs jobs in an empty working directory: in this process, and again on real ranks."""
    return Alone() if request.param == 1 else request.getfixturevalue("_three_ranks")
