import base64
import dataclasses
import gzip
import json
import re

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.redacted_fleet import redacted_fleet
from tools.fleet_results import made_up_fleet
from tools.fleets import NETWORK, all_pairs, bad_nodes, node_names, node_snapshot, write_logs

MARKUP = "</script><b>|*x*"


def packed(path):
    return gzip.decompress(base64.b64decode(re.search('id="gpuexplorer-view">(.*?)<', path.read_text())[1])).decode()


@pytest.fixture(scope="module")
def secret_fleet(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("secret"), [f"secret{number}" for number in range(1, 6)]
    write_logs(folder, all_pairs(names), bad_nodes("secret2", share=None))
    (folder / "secret-notes.log").write_text("secret words")
    snapshot = node_snapshot("secret3", "nvlink-down:gpu4:6", driver="secret-build")
    gpus = tuple(replace(gpu, serial="secret-serial") for gpu in snapshot.topology.gpus)
    return gx.fleet(folder, replace(snapshot, topology=replace(snapshot.topology, gpus=gpus)), network=NETWORK)


def test_redaction_keeps_figures_and_verdicts_and_no_name(secret_fleet, tmp_path):
    gx.report(secret_fleet, path := tmp_path / "fleet.html", redact=True)
    view = json.loads(packed(path))
    del view["modules"]
    clean = redacted_fleet(secret_fleet)
    assert "secret" not in f"{view} {clean.to_json()} {gx.summary(secret_fleet, redact=True)}"
    assert not re.search("secret[0-9-]", path.read_text())
    assert (clean.verdict, clean.headline, clean.tests) == (
        secret_fleet.verdict,
        secret_fleet.headline,
        secret_fleet.tests,
    )
    assert [each.figures[0].gbps for each in clean.pairs] == [each.figures[0].gbps for each in secret_fleet.pairs]
    assert {("node-failed", ("host2",)), ("nvlink-down", ("host3",))} <= {
        (each.code, each.subjects) for each in clean.findings
    }
    assert clean.nodes[2].hardware == secret_fleet.nodes[2].hardware


def test_a_test_that_is_not_ours_loses_its_name():
    fleet = made_up_fleet(names := node_names(3), all_pairs(names))
    fleet = dataclasses.replace(fleet, tests=(*fleet.tests, replace(fleet.tests[0], name="sendrecv, of acme")))
    assert [each.name for each in redacted_fleet(fleet).tests] == ["sendrecv, 8 GPUs a node", "test2"]


def test_names_stay_text_in_every_view(tmp_path):
    fleet = made_up_fleet(names := [f"{name}{MARKUP}" for name in node_names(3)], all_pairs(names))
    gx.report(fleet, path := tmp_path / "fleet.html")
    assert MARKUP not in path.read_text()
    assert [node["name"] for node in json.loads(packed(path))["nodes"]] == names
    assert r"| node03\</script\>\<b\>\|\*x\* | fail |" in gx.summary(fleet)
    html = fleet._repr_mimebundle_()["text/html"]
    assert (MARKUP in html, html.count(">✕<"), html.count(">▼<")) == (False, 2, 2)


def test_a_pair_costs_a_few_bytes(tmp_path):
    sizes, names = [], node_names(200)
    for pairs in (all_pairs(names)[:10], all_pairs(names)):
        gx.report(made_up_fleet(names, pairs), path := tmp_path / "fleet.html")
        sizes.append(path.stat().st_size)
    assert (sizes[1] - sizes[0]) / len(pairs) < 5


def test_the_widget_refuses_what_the_fleet_lacks(secret_fleet):
    explorer = gx.explore(secret_fleet)
    explorer.selection = "secret1"
    assert explorer.selection == ("secret1",)
    for trait, value in (("selection", ("secret1", "secret9")), ("selection", 3), ("test", "allreduce")):
        with pytest.raises(gx.ExplorerError, match=r"There is no|A selection is"):
            setattr(explorer, trait, value)
    explorer.close()
    assert "secret2" in explorer._repr_mimebundle_()[0]["text/html"]
    with pytest.raises(gx.ExplorerError, match="Leave it out"):
        gx.explore(secret_fleet, panels="heatmap")
