import pytest

from dist_prep import native


@pytest.fixture(params=["vector", "portable"])
def either_path(request):
    name = native.c.vector_path(request.param == "portable")
    assert (name == "portable") == (request.param == "portable"), "this CPU has no vector path"
    yield
    native.c.vector_path(False)
