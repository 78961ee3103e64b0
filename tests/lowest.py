"""Print the lowest version that pyproject.toml allows of each dependency, as pip requirements."""

import re
import tomllib
from pathlib import Path

# Not torch or MPI, whose second copies would take most of the set-up's time and disk.
EXTRAS = ("arrow", "datasets", "plot", "sentences")


def pins():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())[
        "project"
    ]
    optional = (each for extra in EXTRAS for each in project["optional-dependencies"][extra])
    return [
        re.sub(">=([^,;]+)[^;]*", r"==\1", each) for each in (*project["dependencies"], *optional)
    ]


if __name__ == "__main__":
    print(*pins(), sep="\n")
