#!/usr/bin/env bash
# Runs a sweep as a SLURM job, which requeues itself at its time limit. With tgsweep's environment
# active, give sbatch's options before this file and those of `tgsweep launch` after it:
#
#     sbatch --nodes=2 --gres=gpu:4 --cpus-per-task=32 --mem=200G jobs/slurm.sbatch study.yaml
#
#SBATCH --job-name=tgsweep
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

tgsweep launch "$@" --address slurm &
sweep=$!

# The time limit is near. Running trials get two minutes to reach a checkpoint.
requeue() {
  kill -USR1 "$sweep"
  (sleep 120 && kill "$sweep") &
  wait "$sweep" && exit
  # Without a bound, an epoch that is longer than the time limit would be tried for ever.
  if ((${SLURM_RESTART_COUNT:-0} >= ${TGSWEEP_REQUEUES:-20})); then
    echo "Not requeued after ${SLURM_RESTART_COUNT:-0} restarts; submit it again to go on." >&2
    exit 1
  fi
  scontrol requeue "$SLURM_JOB_ID"
  exit 1
}
trap requeue USR1
# On preemption. If this shell ended first, SLURM could lose track of a sweep that holds its folder.
trap 'wait "$sweep"' TERM
wait "$sweep"
