import csv
import json

import pytest

from tools.fleets import NETWORK, all_pairs, bad_nodes, node_names, ring, split, write_logs

NAMES = node_names(6)


@pytest.fixture
def runs(tmp_path):
    return write_logs(tmp_path / "runs", all_pairs(NAMES), bad_nodes("node03"))


def test_causes_come_first_and_the_verdict_last(command, runs):
    status, output, _ = command("fleet", runs, "--network", NETWORK)
    lines = output.splitlines()
    assert (status, lines[0].split()[:2], lines[-1]) == (1, ["FAIL", "node03"], "FAIL  node03 [node-slow]")
    assert " 3 node03  #  #     #  #  #" in lines
    assert " 4 node04  .  .  #     .  ." in lines


def test_json_has_nodes_and_pairs(command, runs):
    result = json.loads(command("fleet", runs, "--json", "--network", NETWORK)[1])
    assert [each["name"] for each in result["nodes"] if each["verdict"] != "pass"] == ["node03"]
    assert (result["verdict"], result["pairs"][1]["nodes"]) == ("fail", ["node01", "node03"])


@pytest.mark.parametrize(
    ("faults", "gbps", "statuses"), [([], 46, (0, 0)), ([], 22, (0, 1)), ([split(NAMES[:3], NAMES[3:])], 46, (0, 1))]
)
def test_exit_statuses_are_those_of_check(command, tmp_path, faults, gbps, statuses):
    write_logs(tmp_path, all_pairs(NAMES), *faults, gbps=gbps, noise=0)
    assert (command("fleet", tmp_path)[0], command("fleet", tmp_path, "--strict")[0]) == statuses
    assert command("fleet", tmp_path / "typo")[0] == 2


def test_many_nodes_with_long_names_fit_a_screen(command, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = [f"slurm-a3mega-partition-gpu-{name}" for name in node_names(90)]
    output = command("fleet", write_logs(tmp_path, ring(names), bad_nodes(names[40])), "--network", NETWORK)[1]
    lines = output.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < 80
    assert "A row is 2 nodes" in output


def test_output_may_lie_among_the_inputs_but_replaces_none(command, runs):
    for _ in range(2):
        command("fleet", runs, "-o", runs / "fleet.json")
        assert json.loads((runs / "fleet.json").read_text())["unreadable"] == []
    log = next(runs.glob("*.log")).rename(runs / "pair.json")
    status, _, errors = command("fleet", runs, "-o", log)
    assert (status, "also an input" in errors, log.read_text()[0]) == (2, True, "#")
    assert command("fleet", runs, "-o", runs / "fleet.pdf")[0] == 2


def test_names_stay_text(command, tmp_path):
    runs = write_logs(tmp_path / "runs", [("=1+1", "[bold]b")])
    assert "[bold]b" in command("fleet", runs, "-o", tmp_path / "nodes.csv")[1]
    with (tmp_path / "nodes.csv").open() as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=1+1", "[bold]b"]


@pytest.mark.parametrize("name", ["fleet.html", "fleet.md"])
def test_a_redacted_report_names_no_host(command, runs, tmp_path, name):
    status, output, _ = command("fleet", runs, "--redact", "-o", tmp_path / name)
    assert status == 1
    assert "node03" not in output + (tmp_path / name).read_text()
