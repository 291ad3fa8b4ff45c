#!/bin/sh
# Runs a job on this machine with only the variables that each role requires.
# `oarlock launch` does the same with free ports, log files and better clean-up.
set -u

usage() {
    echo "usage: [OARLOCK=path] [BASE_PORT=6170] $0 SERVERS TRAINERS JOB [ARG]..." >&2
    exit 2
}
[ $# -ge 3 ] || usage
servers=$1 trainers=$2 base_port=${BASE_PORT:-6170} oarlock=${OARLOCK:-oarlock}
shift 2
for number in "$servers" "$trainers" "$base_port"; do
    case $number in '' | 0* | *[!0-9]*) usage ;; esac
done

# Forgets the processes that have ended, and keeps the first failure's status.
reap() {
    still_running=
    for pid in $running; do
        if kill -0 "$pid" 2>/dev/null; then
            still_running="$still_running $pid"
        else
            wait "$pid" || status=${status:-$?}
        fi
    done
    running=$still_running
}
running='' status=''
trap 'status=129' HUP
trap 'status=130' INT
trap 'status=143' TERM

# Every process gets the server list, the number of trainers and its own host.
list='' i=0
while [ "$i" -lt "$servers" ]; do
    list=${list:+$list,}127.0.0.1:$((base_port + i))
    i=$((i + 1))
done
export PADDLE_PSERVERS_IP_PORT_LIST="$list" PADDLE_TRAINERS_NUM="$trainers" POD_IP=127.0.0.1

# A server finds its index by looking for POD_IP:PADDLE_PORT in the list.
i=0
while [ "$i" -lt "$servers" ]; do
    TRAINING_ROLE=PSERVER PADDLE_PORT=$((base_port + i)) "$oarlock" train "$@" &
    running="$running $!" i=$((i + 1))
done

# A trainer is told its index.
i=0
while [ "$i" -lt "$trainers" ]; do
    TRAINING_ROLE=TRAINER PADDLE_TRAINER_ID=$i PADDLE_PORT=$((base_port + servers + i)) \
        "$oarlock" train "$@" &
    running="$running $!" i=$((i + 1))
done

# After a failure or a signal, the rest get SIGTERM in a second and SIGKILL five seconds later.
ticks=0
while reap && [ -n "$running" ]; do
    [ -z "$status" ] || ticks=$((ticks + 1))
    for pid in $running; do
        case $ticks in 10) kill "$pid" ;; 60) kill -s KILL "$pid" ;; esac
    done
    sleep 0.1
done
exit "${status:-0}"
