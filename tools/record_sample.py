"""Record this machine as one of the shipped samples: python tools/record_sample.py gpuexplorer/samples/NAME.json"""

import sys

import gpuexplorer as gx
from gpuexplorer.formats.redaction import redacted
from gpuexplorer.probes.catalogue import default_probes
from gpuexplorer.probes.lookup import PROBES

if __name__ == "__main__":
    everyday = [probe.name for probe in default_probes(has_gpus=True)]
    with gx.connect("cuda") as machine:
        snapshot = machine.run(*everyday, *(name for name, probe in PROBES.items() if not probe.ranks))
    redacted(snapshot).save(sys.argv[1])
    print(snapshot)
