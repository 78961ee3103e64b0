#!/bin/bash
# sbatch --nodes 8 --ntasks-per-node 40 --time 4:00:00 slurm/encode.sbatch INPUT... -o PREFIX --tokenizer FILE
#
# Near the time limit the job stops and requeues itself, and then continues where it stopped.
# DIST_PREP_LAUNCHER replaces mpiexec, as in "srun --mpi=pmix"; the script adds the count.
#SBATCH --job-name=dist-prep-encode
#SBATCH --mem-per-cpu=1500M
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

output='' last=''
for word; do
  case $last in -o | --output) output=$word ;; esac
  case $word in --output=*) output=${word#*=} ;; esac
  last=$word
done

# With --nodes alone, Slurm gives no count of tasks, only the CPUs, as in 40(x7),20.
cpus=0
for nodes in ${SLURM_JOB_CPUS_PER_NODE//,/ }; do
  [[ $nodes =~ ^([0-9]+)(\(x([0-9]+)\))?$ ]] && ((cpus += BASH_REMATCH[1] * ${BASH_REMATCH[3]:-1}))
done
ranks=$((cpus ? cpus / ${SLURM_CPUS_PER_TASK:-1} : 1))
[[ $SLURM_NTASKS_PER_NODE ]] && ranks=$((SLURM_NTASKS_PER_NODE * ${SLURM_JOB_NUM_NODES:-1}))
ranks=${SLURM_NTASKS:-$ranks}

launcher=${DIST_PREP_LAUNCHER:-mpiexec}
[[ " $launcher" =~ \ (-n|--ntasks|--np) ]] || launcher+=" -n $ranks"
# One task of an array has the array's own id, and that id would requeue all the tasks.
this_job=$SLURM_JOB_ID
[[ $SLURM_ARRAY_JOB_ID ]] && this_job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# shellcheck disable=SC2086  # the launcher is several words
$launcher dist-prep encode "$@" &
job=$! signalled=
trap 'signalled=1; kill -USR1 $job' USR1
# A trapped signal ends `wait` early.
until wait $job; status=$?; ! kill -0 $job 2>/dev/null; do :; done

# Launchers do not agree on exit codes, so the signal decides. A finished job is safe to rerun.
if [[ $signalled ]] && [[ $status != 0 || -e $output.work ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < ${DIST_PREP_REQUEUES:-20})); then
    scontrol requeue "$this_job"
  fi
  exit 75
fi
exit $status
