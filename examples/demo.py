"""From raw pages to clean tokens, with a search in them and a report: demo.py FOLDER"""

import shlex
import subprocess
import sys
from pathlib import Path

import sample_corpus

folder = Path(sys.argv[1])
sample_corpus.main(folder)
COMMANDS = [
    "mpiexec -n 2 dist-prep encode crawl/ -o clean --tokenizer tokenizer.model --filter gopher "
    "--redact email,ip --near-dedup 0.8 --decontaminate benchmark.jsonl --keep url --overwrite",
    "dist-prep find clean --text 'Mersenne Twister' --limit 3",
    "dist-prep report clean -o report.html",
]
for command in COMMANDS:
    print(f"\n$ {command}", flush=True)
    subprocess.run(shlex.split(command), check=True, cwd=folder)
print(f"\nOpen {folder / 'report.html'} to see what was kept and dropped.")
