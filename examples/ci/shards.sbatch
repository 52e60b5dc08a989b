#!/bin/bash
# sbatch shards.sbatch [ARGUMENTS OF run_tests]
# When the array has ended: opgrid merge test-reports -o merged
# With --resume a requeued task goes on where it was. After a change to the code it starts afresh.
#SBATCH --job-name=opgrid-shards
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --time=2:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR2@30

exec run_tests --shard-auto --resume "$@"
