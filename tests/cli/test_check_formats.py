import json
import os
import time
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.analysis.machines import healthy, topo, with_gpus
from tools.fault_trials import modelled

SMALL = ("-m", "desktop-2x4090")
BROKEN = ("-m", "dgx-h100", "--fault", "nvlink-down:gpu4:6")
ODD_NAME = 'n"1\\<b>&\n\x1b[31m\r\x00é'


def samples(text):
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert len({(each.name, *sorted(each.labels.items())) for each in found}) == len(found)
    assert all(each.timestamp is None for each in found)
    return found


def named(found, name):
    return [each for each in found if each.name == f"gpuexplorer_check_{name}"]


def verdict(text):
    (state,) = (each.labels["verdict"] for each in named(samples(text), "verdict") if each.value)
    return state


def results(text):
    """The outcome of each JUnit case. The totals must agree with them."""
    suite = ElementTree.fromstring(text.encode()).find("testsuite")
    cases = {
        (each.get("classname"), each.get("name")): each[0].tag if len(each) else "passed"
        for each in suite.iter("testcase")
    }
    tags = list(cases.values())
    totals = [len(tags), *map(tags.count, ["failure", "error", "skipped"])]
    assert [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")] == totals
    return cases


@pytest.fixture
def odd_files(tmp_path):
    """Two hosts, of which the faulty one has a name that no format can hold as it is."""
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    with_gpus(
        modelled("dgx-h100", "host_to_device_memcpy_ce", faults=["pcie-width:gpu2:4"]), range(8), host=ODD_NAME
    ).save(paths[0])
    with_gpus(healthy("dgx-h100", "host_to_device_memcpy_ce"), range(8), host="n2").save(paths[1])
    return paths


def test_the_line_starts_with_the_verdict_and_the_part(command):
    assert command("check", *BROKEN, "--format", "line")[:2] == (
        1,
        "FAIL gpu4 [nvlink-down]: gpu4 has 12 of 18 NVLinks up (modelled)\n",
    )
    status, line, _ = command("check", *SMALL, "--format", "line", "--gpus", "0")
    assert (status, line.split(":")[0]) == (0, "PASS GPUs 0 only")


def test_a_description_without_figures_passes_in_no_format(command, tmp_path):
    (path := tmp_path / "topo.txt").write_text(topo(4, lambda a, b: "PHB"))
    assert command("check", path, "--format", "line")[1].startswith("UNKNOWN not checked: Bandwidth")
    assert verdict(command("check", path, "--format", "prometheus")[1]) == "unknown"
    assert set(results(command("check", path, "--format", "junit")[1]).values()) == {"error", "skipped"}


def test_junit_passes_cases_only_with_the_verdict(command):
    assert set(results(command("check", *SMALL, "--format", "junit")[1]).values()) == {"passed", "skipped"}
    cases = results(command("check", *BROKEN, "--format", "junit")[1])
    assert cases["gpuexplorer.findings", "gpu4 [nvlink-down]"] == "failure"
    assert "passed" not in cases.values()


def test_prometheus_names_the_part_and_gives_bytes_per_second(command):
    found = samples(command("check", *BROKEN, "--format", "prometheus")[1])
    assert [each.labels for each in named(found, "finding")] == [
        {"code": "nvlink-down", "part": "gpu4", "severity": "fail"}
    ]
    rates = json.loads(command("check", *BROKEN, "--json")[1])["rates"]
    assert max(each.value for each in named(found, "bandwidth_bytes_per_second")) == pytest.approx(
        1e9 * max(each["measured_gbps"] for each in rates)
    )
    assert named(found, "timestamp_seconds")[0].value == pytest.approx(time.time(), abs=300)


def test_names_stay_text(command, odd_files):
    line = command("check", *odd_files, "--format", "line")[1]
    assert line[:-1].isprintable()
    assert len(line) <= 121
    assert line.startswith('FAIL gpu2 [pcie-width] in n"1\\<b>&')
    runs = named(samples(command("check", *odd_files, "--format", "prometheus")[1]), "run_verdict")
    assert {each.labels["run"][:8]: each.labels["verdict"] for each in runs}['n"1\\<b>&'] == "fail"
    cases = results(command("check", *odd_files, "--format", "junit")[1])
    assert {name[:8]: result for (group, name), result in cases.items() if group.endswith("runs")}[
        'n"1\\<b>&'
    ] == "failure"


@pytest.mark.parametrize(
    ("name", "flags", "printed"),
    [
        ("gpu.prom", (), "FAIL  "),
        ("gpu.prom", ("--format", "prometheus"), "FAIL  "),
        ("gpu.prom", ("--format", "line"), "FAIL g"),
        ("gpu.prom", ("--json",), '{"verd'),
        ("metrics", ("--format", "prometheus"), "FAIL  "),
    ],
)
def test_a_textfile_is_written_beside_what_is_printed(command, tmp_path, name, flags, printed):
    earlier = os.umask(0o022)
    try:
        status, out, _ = command("check", *BROKEN, "-o", tmp_path / name, *flags)
    finally:
        os.umask(earlier)
    (path,) = tmp_path.iterdir()
    assert (status, out[:6], verdict(path.read_text()), path.stat().st_mode & 0o777) == (1, printed, "fail", 0o644)


def test_a_snapshot_is_saved_beside_a_printed_report(command, tmp_path):
    assert verdict(command("check", *SMALL, "--format", "prometheus", "-o", tmp_path / "run.json")[1]) == "pass"
    assert command("check", tmp_path / "run.json", "-o", tmp_path / "report.xml")[0] == 0
    assert results((tmp_path / "report.xml").read_text())["gpuexplorer.check", "verdict"] == "passed"


@pytest.mark.parametrize(
    "mistake", [("missing.txt",), ("-m", "host"), (*SMALL, "--time-limit", "soon"), (*SMALL, "--format", "junit")]
)
def test_an_error_replaces_an_earlier_pass(command, tmp_path, mistake):
    command("check", *SMALL, "-o", path := tmp_path / "gpu.prom")
    assert verdict(path.read_text()) == "pass"
    assert command("check", *mistake, "-o", path)[0] == 2
    assert verdict(path.read_text()) == "error"


def test_an_error_is_a_line_and_a_case_too(command):
    status, line, _ = command("check", "no\nfile", "--format", "line")
    assert (status, line[:6], line.count("\n")) == (2, "ERROR ", 1)
    assert list(results(command("check", "no\x01file", "--format", "junit")[1]).values()) == ["error"]


def test_a_report_never_replaces_an_input(command, tmp_path):
    (path := tmp_path / "topo.xml").write_text("<system/>")
    status, _, errors = command("check", path, "-o", path)
    assert (status, "also an input" in errors, path.read_text()) == (2, True, "<system/>")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--json", "--format", "line"), "different formats"),
        (("--format", "promethus"), "Did you mean prometheus"),
        (("--preset", "full"), "quick, screen"),
        (("--time-limit", "0"), "above zero"),
        (("--time-limit", "nan"), "such as 45, 90s or 2m"),
        (("run.json", "--preset", "screen"), "--preset chooses how to measure"),
        (("run.json", "--ranks", "2"), "--ranks chooses how to measure"),
        (("run.json", "--launcher", "srun"), "--launcher chooses how to measure"),
        (("run.json", "--alone"), "--alone chooses how to measure"),
    ],
)
def test_flags_that_make_no_sense(command, flags, message):
    status, _, errors = command("check", *flags)
    assert (status, message in errors) == (2, True)


def test_each_task_of_srun_checks_its_own_node_unless_ranks_are_asked_for(command, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert command("check", *SMALL, "--format", "line")[1].startswith("PASS")
    assert command("check", "--ranks", 3, "--format", "line")[:2] == (0, "")  # rank 0 reports the clash
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert "already started 4 ranks" in command("check", "--ranks", 3)[2]
