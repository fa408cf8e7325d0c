#!/usr/bin/env bash
# A cohort as Slurm job arrays, for those who would rather submit by hand than use --executor slurm:
#
#   pairs=$(sbatch --parsable example.sbatch pairs cohort.csv out)
#   loops=$(sbatch --parsable --dependency=afterany:${pairs%;*} example.sbatch loops cohort.csv out)
#   sbatch --dependency=afterany:${loops%;*} --array=0 example.sbatch finish cohort.csv out
#
# (%;* drops the cluster's name, which follows the id when SBATCH_CLUSTERS is set.)
# If jobs run out of time, submit the same three again: each carries on where it stopped.
#SBATCH --job-name=regqa-shards
#SBATCH --array=0-19
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=2:00:00
set -euo pipefail
stage=$1 cohort=$2 out=$3
shard=$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT

case $stage in
    pairs) exec regqa register-all-pairs "$cohort" -o "$out/pairs" --shard "$shard" ;;
    loops) exec regqa compose-loops "$cohort" "$out/pairs" -o "$out/loops.npz" --shard "$shard" ;;
    finish) exec regqa run "$cohort" -o "$out" ;;
    *) echo "the stage is pairs, loops or finish" >&2 && exit 2 ;;
esac
