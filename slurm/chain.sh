#!/bin/bash
# Submits three jobs, each of which starts when the one before has succeeded: it indexes JSONL
# files, shuffles them into one file, and encodes that. Words after the third go to sbatch.
#
#   slurm/chain.sh crawl/ tokens/web tokenizer.model --nodes 8 --exclusive --time 4:00:00
set -euo pipefail
if (($# < 3)); then
  echo "usage: $0 INPUT PREFIX TOKENIZER [SBATCH OPTION...]" >&2
  exit 2
fi
input=$1 prefix=$2 tokenizer=$3
shift 3
scripts=$(dirname "$0")
shuffled=$prefix-shuffled.jsonl
submit=(sbatch --parsable --kill-on-invalid-dep=yes "$@")

# With --parsable, sbatch prints JOB or JOB;CLUSTER.
index=$("${submit[@]}" "$scripts/index.sbatch" "$input")
shuffle=$("${submit[@]}" --dependency="afterok:${index%%;*}" "$scripts/shuffle.sbatch" \
  "$input" -o "$shuffled")
encode=$("${submit[@]}" --dependency="afterok:${shuffle%%;*}" "$scripts/encode.sbatch" \
  "$shuffled" -o "$prefix" --tokenizer "$tokenizer")
echo "index $index, shuffle $shuffle, encode $encode"
