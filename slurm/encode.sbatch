#!/bin/bash
# sbatch --nodes 8 --ntasks-per-node 40 slurm/encode.sbatch INPUT... -o PREFIX --tokenizer FILE
#SBATCH --job-name=dist-prep-encode
exec mpiexec -n "$SLURM_NTASKS" dist-prep encode "$@"
