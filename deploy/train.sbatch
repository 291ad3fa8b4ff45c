#!/bin/bash
# One training job on Slurm. The first SERVERS tasks are servers, and the others trainers.
#
#   [SERVERS=2] [OARLOCK=path] sbatch [--nodes=N] deploy/train.sbatch JOB [ARG]...
#
# Submit it from a folder that every node sees. See docs/deploy.md.
#SBATCH --job-name=oarlock
#SBATCH --nodes=5
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
export SERVERS=${SERVERS:-2} OARLOCK=${OARLOCK:-oarlock} MAX_RESTARTS=${MAX_RESTARTS:-20}
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
tasks=${SLURM_NTASKS:-$((${#nodes[@]} * SLURM_NTASKS_PER_NODE))}
if (($# == 0)) || [[ ! $SERVERS =~ ^[1-9][0-9]*$ ]] || ((SERVERS >= tasks)); then
    echo "give a job file, and a SERVERS from 1 to below the $tasks tasks; it is $SERVERS" >&2
    exit 2
fi

# Task i runs on node i modulo the nodes. Ports differ by job, as jobs may share a node.
servers=()
for ((task = 0; task < SERVERS; task++)); do
    servers+=("${nodes[task % ${#nodes[@]}]}:$((20000 + (SLURM_JOB_ID * 16 + task) % 10000))")
done
PADDLE_PSERVERS_IP_PORT_LIST=$(IFS=,; echo "${servers[*]}")
OARLOCK_TOKEN=${OARLOCK_TOKEN:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}
export PADDLE_PSERVERS_IP_PORT_LIST OARLOCK_TOKEN PADDLE_TRAINERS_NUM=$((tasks - SERVERS))
export CPU_NUM=$SLURM_CPUS_PER_TASK
# A requeued job keeps its id, so --fresh sets the earlier run aside only once.
export OARLOCK_RUN_ID=${OARLOCK_RUN_ID:-slurm-${SLURM_CLUSTER_NAME:-}-$SLURM_JOB_ID}

# shellcheck disable=SC2317,SC2329 # srun calls it.
run_task() {
    local endpoints restarts bind=0.0.0.0 status is_stopping=
    if ((SLURM_PROCID < SERVERS)); then
        IFS=, read -ra endpoints <<<"$PADDLE_PSERVERS_IP_PORT_LIST"
        local own=${endpoints[SLURM_PROCID]}
        export TRAINING_ROLE=PSERVER POD_IP=${own%:*} PADDLE_PORT=${own##*:}
    else
        # A trainer needs a port in name only.
        export TRAINING_ROLE=TRAINER POD_IP=$SLURMD_NODENAME PADDLE_PORT=1
        export PADDLE_TRAINER_ID=$((SLURM_PROCID - SERVERS))
    fi
    # A node's own name often resolves to loopback there. `::` takes IPv4 too, where it can.
    grep -qsx 0 /proc/sys/net/ipv6/bindv6only && bind=::
    # Slurm signals Oarlock too. This shell only has to outlast its checkpoint.
    trap is_stopping=1 TERM
    for ((restarts = 0; ; restarts++)); do
        "$OARLOCK" train --set=cluster.bind="$bind" "$@"
        status=$?
        ((status > 128 && restarts < MAX_RESTARTS)) || return "$status"
        # Slurm signals a task's processes one by one, so ours may be yet to come.
        sleep 2
        [[ -z $is_stopping ]] || return "$status"
        echo "signal $((status - 128)) ended task $SLURM_PROCID; starting it again" >&2
    done
}

# Near the time limit: SIGTERM to the tasks, so that the servers write a checkpoint.
is_out_of_time=
trap 'is_out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# Once one task has ended for good, the others get as long as a checkpoint may take.
srun --ntasks="$tasks" --cpus-per-task="$SLURM_CPUS_PER_TASK" --distribution=cyclic --export=ALL \
    --label --kill-on-bad-exit=0 --wait=500 \
    bash -c "$(declare -f run_task); run_task \"\$@\"" oarlock "$@" &
step=$!
wait $step
status=$?
if [[ $is_out_of_time ]]; then
    # The trap cut the first wait short.
    wait $step || scontrol requeue "$SLURM_JOB_ID"
    exit
fi
exit $status
