#!/bin/bash
#SBATCH --job-name=gpuexplorer-sweep --exclusive --mem=0 --no-kill --time=30
#
# Checks each node of a partition, then pairs of nodes in rounds, and judges them all together.
#
#   sbatch --partition=gpu --nodes=64 --gpus-per-node=8 sweep.sbatch FOLDER [options of gpuexplorer fleet]
#
# FOLDER must be new, and every node must see it and gpuexplorer. The job fails if the fleet does.
set -u
folder=${1:?Give a folder for the results.}
machine=${MACHINE:-cuda} # or host, for nodes without GPUs
preset=${PRESET:-screen} # three partners for each node; with quick, all those of its block
ranks_per_node=${RANKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
block_nodes=${BLOCK_NODES:-32} # the most in one MPI job, which one lost rank ends

mkdir "$folder" "$folder/nodes" "$folder/pairs" "$folder/blocks" || exit 2

# A file that stays empty shows as a node with no result: one that is down, not in this job, or hung.
for node in $(sinfo --noheader --Node --partition="$SLURM_JOB_PARTITION" --format=%N); do
    : >"$folder/nodes/$node.json"
done

on_each_node=(check --format line --time-limit 5m)
[[ $machine == host ]] && on_each_node=(run --alone --test host_memcpy_cpu)
# shellcheck disable=SC2016 # each node fills in its own name
srun --ntasks-per-node=1 --cpu-bind=none --kill-on-bad-exit=0 --wait=0 --time=7 --label \
    bash -c 'exec gpuexplorer "$@" -o "$0/$SLURMD_NODENAME.json"' "$folder/nodes" "${on_each_node[@]}" -m "$machine"

# The nodes that answered are dealt out in turn, so that a block spans the racks. The blocks run at once.
mapfile -t nodes < <(find "$folder/nodes" -name '*.json' -size +0 -exec basename -s .json {} + | sort -V)
if ((${#nodes[@]} > 1)); then
    printf '%s\n' "${nodes[@]}" | split -d -a 3 -n "r/$(((${#nodes[@]} - 1) / block_nodes + 1))" - "$folder/blocks/"
    for block in "$folder"/blocks/*; do
        count=$(wc -l <"$block")
        result=$folder/pairs/${block##*/}.json
        : >"$result"
        launcher="srun --nodes=$count --nodelist=$(paste -s -d , "$block") --ntasks-per-node=$ranks_per_node"
        gpuexplorer run -m "$machine" --test node_pair_bandwidth --preset "$preset" -o "$result" \
            --ranks $((count * ranks_per_node)) --launcher "$launcher --cpu-bind=none --kill-on-bad-exit=0" >/dev/null &
    done
    wait
fi

exec gpuexplorer fleet "$folder/nodes" "$folder/pairs" -o "$folder/fleet.html" "${@:2}"
