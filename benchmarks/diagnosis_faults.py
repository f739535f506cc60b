"""How often diagnose() names the injected part first, and how often it alarms on a healthy model.

The models and the diagnosis share their topology and ceilings, so this checks the logic and no threshold.
Each figure gets 2% of Gaussian noise. The rack runs a few probes, and the others the whole quick preset.
Run it from the repository root: python -m benchmarks.diagnosis_faults
"""

import argparse
import random
import sys
from collections import Counter

from gpuexplorer.analysis.diagnosis import diagnose
from gpuexplorer.model.faults import FAULTS, possible_faults
from gpuexplorer.model.opening import model_names
from tools.fault_trials import RACK_PROBES, alarms, as_imported, modelled, names_first, noisy

HEALTHY_RUNS = 200
TARGET = 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures-only", action="store_true", help="hide what the links say of themselves")
    parser.add_argument("--every", type=int, default=1, help="on the rack, try only every nth fault")
    parser.add_argument("models", nargs="*", default=model_names())
    arguments = parser.parse_args()
    tried, right, false_alarms = Counter(), Counter(), 0
    for name in arguments.models:
        probes = RACK_PROBES if "nvl72" in name else ()
        healthy = modelled(name, *probes)
        for seed in range(HEALTHY_RUNS):
            if found := alarms(diagnose(noisy(healthy, random.Random(seed)))):
                false_alarms += 1
                print(f"{name}, seed {seed}: {found[0]}")
        for seed, fault in enumerate(possible_faults(healthy.topology)[:: arguments.every if probes else 1]):
            if arguments.figures_only and not FAULTS[fault.kind].changes_figures:
                continue
            snapshot = noisy(modelled(name, *probes, faults=[fault]), random.Random(seed))
            found = alarms(diagnose(as_imported(snapshot, healthy) if arguments.figures_only else snapshot))
            tried[fault.kind] += 1
            right[fault.kind] += (named := names_first(found, fault))
            if not named:
                print(f"{name}, {fault}: {[f'{each.code} {each.subjects}' for each in found[:2]]}")
    for kind in tried:
        print(f"{kind:22} {right[kind]:4} of {tried[kind]}")
    print(f"Named first: {right.total()} of {tried.total()}")
    print(f"Healthy runs with a warning: {false_alarms} of {HEALTHY_RUNS * len(arguments.models)}")
    return int(false_alarms > 0 or right.total() < TARGET * tried.total())


if __name__ == "__main__":
    sys.exit(main())
