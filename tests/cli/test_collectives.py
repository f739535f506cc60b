"""--hosts and --network, and the expected figures of `topo` and `pick`."""

import json

import pytest

from tests.analysis.collectives.logs import nccl_log
from tests.analysis.machines import topo


def test_check_takes_a_network(command, tmp_path):
    (path := tmp_path / "log.txt").write_text(nccl_log(48, nodes=4))
    assert "--network 8x400" in " ".join(command("check", path)[1].split())
    status, out, _ = command("check", path, "--network", "8x400", "--json")
    (rate,) = json.loads(out)["rates"]
    assert (status, rate["measured_gbps"], rate["expected_gbps"]) == (1, 48, pytest.approx(360, rel=0.02))
    assert command("check", path, "--network", "1x400", "--strict")[0] == 0


def test_check_of_several_hosts_finds_a_network_fault(command):
    arguments = "check", "-m", "gh200-quad", "--hosts", 2, "--expect", "gh200-quad", "--strict"
    status, out, _ = command(*arguments)
    assert (status, "peer access" in out) == (0, False)
    status, out, _ = command(*arguments, "--fault", "sockets")
    assert (status, "TCP sockets" in out) == (1, True)


@pytest.mark.parametrize("name", ["run", "check", "advise"])
def test_hosts_needs_a_model(command, name):
    status, _, err = command(name, "--hosts", 2)
    assert (status, "--machine dgx-h100 --hosts 4" in " ".join(err.split())) == (2, True)


def expected(command, *arguments):
    found = json.loads(command("topo", "--json", *arguments)[1])["modelled_collectives"]
    return (found["peaks"][0]["least_gbps"], found["peaks"][0]["most_gbps"]), found["doubts"]


def test_a_pasted_matrix_gives_a_range_only_where_something_is_unknown(command, tmp_path):
    path = tmp_path / "topo.txt"
    path.write_text(topo(8, lambda a, b: "NV12"))
    assert expected(command, path) == ((234, 234), [])
    assert expected(command, path, "--hosts", 4, "--network", "8x200") == ((192, 192), [])
    (least_gbps, most_gbps), (doubt,) = expected(command, path, "--hosts", 4)
    assert (least_gbps, most_gbps > 192, "--network" in doubt) == (12, True, True)
    path.write_text(topo(8, lambda a, b: "NV18"))
    assert expected(command, path)[0] == (483, 840)  # Hopper or Blackwell
    assert "483 to 840" in command("topo", path)[1]


def test_pick_gives_the_all_reduce_of_its_choice(command):
    assert "all-reduce should reach 87 GB/s" in command("pick", 4, "-m", "dgx1-v100")[1]
    assert json.loads(command("pick", 1, "-m", "dgx1-v100", "--json")[1])["all_reduce_gbps"] is None
