"""Files that released versions wrote. Never edit one: add files for a new format version, and a migration."""

import json
from pathlib import Path

import pytest

import gpuexplorer as gx
from gpuexplorer.core.snapshot import FORMAT_VERSION

FOLDER = Path(__file__).parent / "frozen"
FILES = sorted(FOLDER.glob("*.json"))


def leaves(node, path=()):
    if not isinstance(node, dict | list):
        return {(*path, node)}
    children = node.items() if isinstance(node, dict) else enumerate(node)
    return {leaf for key, child in children for leaf in leaves(child, (*path, key))}


def test_every_format_version_has_a_file():
    assert {json.loads(path.read_bytes())["version"] for path in FILES} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_nothing_in_it_is_lost_and_it_can_be_reported(path, tmp_path):
    gx.report(gx.load(path), tmp_path / "run.html")
    saved = json.loads(path.read_bytes())
    del saved["version"]
    assert leaves(saved) - leaves(json.loads(gx.load(tmp_path / "run.html").to_json())) == set()


def test_version_1_keeps_its_state():
    codes = {
        code
        for each in gx.diagnose(gx.load(FOLDER / "version-1-state.json"))
        for code in (each.code, *each.joined_codes)
    }
    assert {"remap-pending", "xid-nvlink", "nvlink-errors", "nic-down"} <= codes


def test_version_1_keeps_its_meaning():
    """A file leaves defaults out, so a changed default would change what it says."""
    measured, modelled, imported, ranks = (
        gx.load(FOLDER / f"version-1-{kind}.json") for kind in ("measured", "modelled", "imported", "ranks")
    )
    cell = measured.measurements[0]
    assert (cell.key, cell.shared_gpu) == (("host_to_device_memcpy_ce", "", "host", "gpu0", 64 << 20, None), False)
    assert (cell.value, cell.unit, cell.origin) == (pytest.approx(42.0957), "GB/s", "measured")
    assert not measured.probes[0].contended
    assert not any(link.inferred for link in measured.topology.links)
    assert (modelled.topology.relation(0, 1), modelled.topology.relation(0, 2)) == ("NV4", "NV6")
    assert {"nvlink-down", "p2p-corrupt"} <= {finding.code for finding in gx.diagnose(modelled)}
    assert (imported.topology.relation(0, 1), imported.topology.can_access(0, 1)) == ("NV4", True)
    assert (ranks.measurements[0].placement, ranks.topology.ranks[1].gpu_of) == ("one_node", None)
