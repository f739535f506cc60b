"""Whether a screen names the part for every fault that the full matrix finds, and whether it alarms when healthy.

The models and the diagnosis share their topology and ceilings, so this checks the logic and no threshold. Each figure
gets 2% of Gaussian noise. Where a screen misses, the full matrix is run to see whether it would have done better.
With --gpu it instead estimates the time for 72 GPUs, on one real GPU.
Run it from the repository root: python -m benchmarks.screen
"""

import argparse
import random
import sys
from collections import Counter

import gpuexplorer as gx
from gpuexplorer.model.faults import FAULTS, possible_faults
from gpuexplorer.model.opening import model_names
from tools.fault_trials import RACK_PROBES, alarms, as_imported, checked_with_noise, names_all, names_only, noisy

HEALTHY_RUNS = 200
PAIRS_OF_FAULTS = 40


class Trials:
    def __init__(self, name, hosts, mode):
        self.name, self.hosts, self.mode = name, hosts, mode
        self.healthy = gx.connect(name, hosts=hosts).run(preset="screen")

    def found(self, faults, seed, preset="screen"):
        generator = random.Random(seed)
        if self.mode == "check" and preset == "screen":
            return alarms(gx.diagnose(checked_with_noise(self.name, faults, generator, hosts=self.hosts)))
        several_hosts = len({gpu.host for gpu in self.healthy.topology.gpus}) > 1
        probes = (*RACK_PROBES, "node_pair_bandwidth") if several_hosts and preset != "screen" else ()
        snapshot = noisy(gx.connect(self.name, faults=faults, hosts=self.hosts).run(*probes, preset=preset), generator)
        return alarms(gx.diagnose(as_imported(snapshot, self.healthy) if self.mode == "figures" else snapshot))

    def outcome(self, faults, seed):
        found = self.found(faults, seed)
        if names_all(found, faults) and names_only(found, faults, self.healthy.topology):
            return "right"
        full = self.found(faults, seed, "quick")
        if not names_all(full, faults) or (
            names_all(found, faults) and not names_only(full, faults, self.healthy.topology)
        ):
            return "the full matrix does no better"
        print(
            f"{self.name}, {' '.join(map(str, faults))}: {[f'{each.code} {each.subjects[:4]}' for each in found[:3]]}"
        )
        return "wrong" if found else "missed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    modes = "a live check; a saved screen; or that, without what the links say of themselves"
    parser.add_argument("--mode", choices=["check", "saved", "figures"], default="check", help=modes)
    parser.add_argument("--hosts", type=int, help="repeat each model")
    parser.add_argument("--every", type=int, default=1, help="try only every nth fault and healthy run")
    parser.add_argument("--gpu", action="store_true", help="estimate the time for 72 GPUs")
    parser.add_argument("models", nargs="*", default=model_names())
    arguments = parser.parse_args()
    if arguments.gpu:
        from benchmarks import screen_time

        return screen_time.main()
    total = Counter()
    for name in arguments.models:
        trials = Trials(name, arguments.hosts, arguments.mode)
        faults = possible_faults(trials.healthy.topology)
        faults = [each for each in faults if arguments.mode != "figures" or FAULTS[each.kind].changes_figures]
        singles = Counter(trials.outcome([each], seed) for seed, each in enumerate(faults[:: arguments.every]))
        of_gpus = [
            each for each in faults if each.part in trials.healthy.topology.parts and each.part.startswith("gpu")
        ]
        twos = (random.Random(seed).sample(of_gpus, 2) for seed in range(0, PAIRS_OF_FAULTS, arguments.every))
        pairs = Counter(trials.outcome(two, seed) for seed, two in enumerate(twos) if two[0].part != two[1].part)
        healthy = Counter(
            "false alarm" if trials.found([], seed) else "quiet" for seed in range(0, HEALTHY_RUNS, arguments.every)
        )
        print(f"{name}: one fault {dict(singles)}; two {dict(pairs)}; none {dict(healthy)}", flush=True)
        total += singles + pairs + healthy
    print(f"In all: {dict(total)}")
    return int(any(total[each] for each in ("wrong", "missed", "false alarm")))


if __name__ == "__main__":
    sys.exit(main())
