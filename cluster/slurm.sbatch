#!/usr/bin/env bash
# sbatch cluster/slurm.sbatch JOB.yaml OUT, from an environment that has dlvpm-dist.
# Both paths must be on a file system that all nodes share. A requeued job resumes.
#SBATCH --job-name=dlvpm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail
job=$1 out=$2 gpus=${SLURM_GPUS_ON_NODE:-0}

# Others on the same nodes can reach Ray's ports, but not without this token.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=$(hostname --ip-address | cut -d' ' -f1):$port
options=(--num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$gpus" --disable-usage-stats --block)

# Slurm ends these steps when the script ends.
srun --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" ray start --head --port="$port" \
    --node-ip-address="${RAY_ADDRESS%:*}" --include-dashboard=false "${options[@]}" &
until ray health-check 2>/dev/null; do sleep 2; done
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
        ray start --address="$RAY_ADDRESS" "${options[@]}" &
fi
python - <<'WAIT'
import os, time, ray
ray.init()
while len(ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(2)
WAIT

dlvpm run "$job" --out "$out" --workers $((SLURM_JOB_NUM_NODES * (gpus > 0 ? gpus : 1)))
