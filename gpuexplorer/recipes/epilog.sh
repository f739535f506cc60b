#!/bin/bash
# Checks a node that its last job has left, and drains it if the check fails. In slurm.conf:
#
#   Epilog=/etc/slurm/epilog.sh
#
# Slurm gives an epilog no PATH, so name gpuexplorer's folder here. Arguments go to gpuexplorer check.
export PATH=${GPUEXPLORER_BIN:-/opt/gpuexplorer/bin}:/usr/local/bin:/usr/bin:/bin
time_limit=${GPUEXPLORER_TIME_LIMIT:-60s}
node=$SLURMD_NODENAME

# Slurm drains a node whose epilog exits with an error, so this one never does.
finish() {
    logger -t gpuexplorer -- "$1"
    exit 0
}

# Another job would slow the figures, and be slowed. If Slurm does not answer, there may be one.
is_idle() {
    local jobs
    jobs=$(squeue --noheader --nodelist="$node" --states=running,suspended,configuring --format=%A) && [[ -z $jobs ]] &&
        ! timeout -s KILL 10 nvidia-smi --query-compute-apps=pid --format=csv,noheader | grep -qx '[0-9]\+'
}

{ exec 9>"/run/gpuexplorer-$node.lock" && flock --nonblock 9; } || finish "Not checked: another check is running."
[[ $(sinfo --noheader --nodes="$node" --Node --format=%E | head -n 1) == none ]] || finish "Not checked: it is drained."
is_idle || finish "Not checked: the node is in use."

unset CUDA_VISIBLE_DEVICES # which has only the job's GPUs
line=$(gpuexplorer check --format line --time-limit "$time_limit" "$@")
status=$?
# Python too exits with 1, if it cannot start.
[[ $status == 1 && $line == "FAIL "* ]] || finish "${line:-gpuexplorer gave no verdict, and exited with $status.}"
is_idle || finish "Not drained, since the node came into use: $line"
scontrol update nodename="$node" state=drain reason="$line" || finish "It could not be drained: $line"
finish "Drained: $line"
