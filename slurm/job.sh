#!/bin/bash
# What every training job does: start each node, pass on SLURM's warning, and requeue if the run
# was interrupted. The batch scripts hold only #SBATCH lines and hand their arguments to this.
set -euo pipefail

job=$SLURM_JOB_ID
if [[ -v SLURM_ARRAY_TASK_ID ]]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID # One task's plain id names the whole array.
fi
restarts=${SLURM_RESTART_COUNT:-0}
# How long the first node has to save and leave once the others have gone.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-120}

say() { echo "shardtune: job $job $*" >&2; }
again="Submit it again to resume, without any --overwrite."

# field NAME KIND ID: one of the NAME=value pairs that scontrol shows.
field() { scontrol show "$2" "$3" | grep -oP "(^|\s)$1=\K\S+" | sed -n 1p; }

# Rank 0 must be on this node, where the files `stop` and `status` are.
SHARDTUNE_JOB_DIR=$(mktemp -d -t shardtune-job.XXXXXX)
SHARDTUNE_NODES=$(
    echo "$SLURMD_NODENAME"
    scontrol show hostnames | grep -vxF "$SLURMD_NODENAME" || true
)
SHARDTUNE_ADDRESS=${SHARDTUNE_ADDRESS:-$(field NodeAddr node "$SLURMD_NODENAME")}
# Jobs that share a node differ in id, and Linux hands out ports only from 32768 up.
SHARDTUNE_PORT=${SHARDTUNE_PORT:-$((12000 + SLURM_JOB_ID % 20000))}
# With --exclusive the job holds every GPU of a node, but its ranks see only those asked for.
gpus=$(sed -E 's/[^,]*://g; y/,/+/' <<<"${SLURM_GPUS_PER_NODE:-${SLURM_GPUS_ON_NODE:-0}}")
SHARDTUNE_NPROC=${SHARDTUNE_NPROC:-$((gpus > 0 ? gpus : 1))}
export SHARDTUNE_JOB_DIR SHARDTUNE_NODES SHARDTUNE_ADDRESS SHARDTUNE_PORT SHARDTUNE_NPROC

trap 'rm -rf "$SHARDTUNE_JOB_DIR"' EXIT
trap 'touch "$SHARDTUNE_JOB_DIR/stop"' USR1 TERM

say "starts: $SLURM_JOB_NUM_NODES node(s) with $SHARDTUNE_NPROC process(es) each," \
    "meeting at $SHARDTUNE_ADDRESS:$SHARDTUNE_PORT, after $restarts restart(s)."
# A node that leaves first must not take rank 0 down in the middle of its save.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --export=ALL \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    --kill-on-bad-exit=0 --wait="$TORCH_ELASTIC_SHUTDOWN_TIMEOUT" \
    bash "$(dirname "$0")/node.sh" "$@" &
while kill -0 $! 2>/dev/null; do
    wait $! || true # A signal ends the wait early.
done

# Launchers turn every exit code into 1, so the run's own word decides.
status=$(cat "$SHARDTUNE_JOB_DIR/status" 2>/dev/null) || status=died

# A run can be interrupted before it is able to save, or to say so.
interrupted() {
    [[ $status == stopped || -e $SHARDTUNE_JOB_DIR/stop ]] ||
        [[ $(field PreemptTime job "$job") == [0-9]* ]]
}

# scontrol would bring even a cancelled job back.
still_wanted() {
    [[ $(field JobState job "$job") == RUNNING || $(field Reason job "$job") == TimeLimit ]]
}

if [[ $status == finished ]]; then
    say "has finished."
    exit 0
elif ! interrupted; then
    say "has failed, and is not requeued. Put the cause above right. $again"
elif ! still_wanted; then
    say "was cancelled or requeued from outside. $again"
elif ((restarts >= ${SHARDTUNE_MAX_RESTARTS:-100})); then
    say "has restarted $restarts times, which is SHARDTUNE_MAX_RESTARTS. $again"
else
    say "was interrupted, and goes back in the queue."
    scontrol requeue "$job" && exit 0
    say "could not be requeued. $again"
fi
exit 1
