"""From raw text to clean, shuffled tokens, and a search in them: demo.py FOLDER"""

import shlex
import subprocess
import sys
from pathlib import Path

import sample_corpus

folder = Path(sys.argv[1])
sample_corpus.main(folder)
COMMANDS = [
    "dist-prep index raw/",
    "mpiexec -n 2 dist-prep encode raw/ -o clean --tokenizer tokenizer.model --near-dedup 0.8 "
    "--decontaminate benchmark.jsonl --partition-by kind --keep module --shuffle --overwrite",
    "dist-prep info clean",
    "dist-prep find clean --text 'Mersenne Twister' --limit 3",
]
for command in COMMANDS:
    print(f"\n$ {command}", flush=True)
    subprocess.run(shlex.split(command), check=True, cwd=folder)
print(f"\nTo see a dropped record beside its match: dist-prep show {folder / 'clean'} --dropped")
