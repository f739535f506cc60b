"""Render, damage as a paste would, and read back."""

import gzip
import json
import re
import textwrap
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuexplorer as gx
from gpuexplorer.core.snapshot_file import decode_snapshot
from gpuexplorer.formats.exports import to_csv
from gpuexplorer.formats.loading import read_contents
from tests.formats.samples import EVERYTHING, NVBANDWIDTH, P2P_TEST, TEXTS, TWO_SOCKETS

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


# In the order in which they can happen to one text.
DAMAGES = {
    "tabs to spaces": str.expandtabs,
    "single spaces": lambda text: re.sub(r"[ \t]+", " ", text),
    "lost indent": lambda text: re.sub(r"(?m)^[ \t]+", "", text),
    "no-break spaces": lambda text: text.replace("  ", "\xa0 "),
    "colour": lambda text: re.sub(r"(?m)^(.+)$", "\x1b[4m\\1\x1b[0m", text),
    "launcher": prefixed(" 0: "),
    "time stamps": prefixed("2026-03-01T10:11:12.123456Z "),
    "double spacing": lambda text: text.replace("\n", "\n\n"),
    "prompt": lambda text: f"me@node7:~$ ./check.sh\n{text}\nme@node7:~$ exit\n",
    "fence": lambda text: f"Is this normal?\n```text\n{text}\n```\nThanks, 2 of us wonder.\n",
    "quoted": prefixed("> "),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "BOM": lambda text: "\ufeff" + text,
}


def facts(snapshot):
    """All that the snapshot claims, leaving out how a table that lost its name was labelled."""
    topology = snapshot.topology
    return {
        *((m.src, m.dst, m.size_bytes, m.value, m.unit) for m in snapshot.measurements if m.status == "ok"),
        *topology.stated_relations,
        *((each.src, each.dst, each.access) for each in topology.peerings),
        *((gpu.index, gpu.cpu_affinity) for gpu in topology.gpus if gpu.cpu_affinity),
    }


def read_or_refuse(text):
    with suppress(gx.ExplorerError):
        return gx.parse(text)


@seeded
@given(st.sampled_from(list(EVERYTHING)), st.sets(st.sampled_from(list(DAMAGES))))
def test_harmless_damage_changes_nothing(name, damages):
    text = EVERYTHING[name]
    for damage in (damage for label, damage in DAMAGES.items() if label in damages):
        text = damage(text)
    assert gx.parse(text) == gx.parse(EVERYTHING[name])


PREFIXES = [
    *("[1,0]<stdout>:", "node7: ", "bench-1  | ", "(Worker pid=12) ", "[10:11:12] INFO ", "[default0]:", "x3001c0 0: "),
    *("Mar 01 10:00:00 node7 bash[1234]: ", "Mar  1 10:00:00 node7 check: ", "[ 1234.567890] node7 sh[9]: "),
    *("2026-03-01T10:00:00+0000 node7 run.sh[12]: ", "2026-03-01 10:11:12,123 - bench - INFO - ", "slurm-7.out:"),
    *("{:6}\t", "{:3} ", "{}:", "{:4} \u2502 ", "> {:2}  node7: ", "node7: {:6}\t"),
]


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("name", EVERYTHING)
def test_line_numbers_launchers_and_loggers(name, prefix):
    lines = EVERYTHING[name].splitlines(keepends=True)
    for first in (1, 97):
        text = "".join(prefix.format(number) + line for number, line in enumerate(lines, first))
        assert gx.parse(text) == gx.parse(EVERYTHING[name])


@pytest.mark.parametrize("name", EVERYTHING)
def test_gzip(name):
    for content in (EVERYTHING[name].encode(), gx.parse(EVERYTHING[name]).to_json()):
        assert read_contents([("a", gzip.compress(content))]) == read_contents([("a", content)])
        with pytest.raises(gx.ExplorerError, match="gzip data is cut off"):
            read_contents([("a", gzip.compress(content)[:-20])])


def test_gzip_has_the_same_limit():
    with pytest.raises(gx.ExplorerError, match="larger than 64 MiB"):
        read_contents([("a", gzip.compress(bytes(80 << 20), 1))])


def at_a_column(text, width):
    return [line[at : at + width] for line in text.splitlines() for at in range(0, len(line) or 1, width)]


WRAPS = {
    "by a terminal": lambda text, width: at_a_column(text.expandtabs(), width),
    "with tabs": at_a_column,
    "and trimmed": lambda text, width: [line.strip() for line in at_a_column(text.expandtabs(), width)],
    "between words": lambda text, width: [
        part for line in text.expandtabs().splitlines() for part in textwrap.wrap(line, width, break_on_hyphens=False)
    ],
}


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("name", EVERYTHING)
def test_wrapped_lines_give_no_other_numbers(name, wrap):
    clean = gx.parse(EVERYTHING[name])
    for width in range(24, 125):
        if snapshot := read_or_refuse(text := "\n".join(WRAPS[wrap](EVERYTHING[name], width))):
            assert facts(snapshot) <= facts(clean), text
            assert not {"failed", "corrupt"} & {cell.status for cell in snapshot.measurements}, text
            assert {gpu.nvlinks_up for gpu in snapshot.topology.gpus} <= {gpu.nvlinks_up for gpu in clean.topology.gpus}


@pytest.mark.parametrize("name", ["nvbandwidth", "nccl_tests"])
def test_what_a_terminal_wrapped_is_read_whole(name):
    width = 80 if name == "nccl_tests" else 37
    assert gx.parse("\n".join(at_a_column(TEXTS[name], width))) == gx.parse(TEXTS[name])


def test_a_cpu_list_fused_with_its_node():
    text = "GPU0 GPU1 CPU Affinity NUMA Affinity GPU NUMA ID\n"
    text += "GPU0 X SYS 0-55,112-167 0N/A\nGPU1 SYS X 56-111,168-2231  N/A\n"
    assert [(gpu.cpu_affinity, gpu.numa_node) for gpu in gx.parse(text).topology.gpus] == [
        ("0-55,112-167", 0),
        ("56-111,168-223", 1),
    ]


def test_a_containers_interfaces_are_no_nics():
    nets = "".join(f'<net name="{name}"/>' for name in ("tunl0", "cali1c7388b97f5", "br-702d9f064725", "eth0"))
    text = "".join(f'<cpu numaid="{node}"><nic>{nets}</nic></cpu>' for node in (0, 1))
    assert [nic.id for nic in gx.parse(f"<system>{text}</system>").topology.nics] == ["eth0"]


def test_a_collective_may_use_some_of_the_gpus():
    two = "".join(line for line in TEXTS["nccl_tests"].splitlines(keepends=True) if not re.search("Rank  [23]", line))
    assert len(gx.parse(two + TEXTS["nccl_tests"]).topology.gpus) == 4


@pytest.mark.parametrize("escape", ["", "^[", "\\x1b", "\ufffd"])
def test_colour_codes_without_their_escape_byte(escape):
    assert gx.parse(TWO_SOCKETS.replace("GPU0", f"{escape}[4mGPU0", 1)) == gx.parse(TWO_SOCKETS)


@pytest.mark.parametrize("name", EVERYTHING)
def test_a_file_saved_by_powershell(name):
    text = EVERYTHING[name]
    assert read_contents([("a", text.encode("utf-16"))]) == read_contents([("a", text.encode())])


@pytest.mark.parametrize("name", TEXTS)
def test_log_lines_between_all_lines(name):
    noisy = TEXTS[name].replace("\n", "\nW0301 watchdog.cc:77 heartbeat 12 of 40 took 3.50 s\n")
    assert facts(gx.parse(noisy)) == facts(gx.parse(TEXTS[name]))


@pytest.mark.parametrize("name", TEXTS)
def test_a_text_cut_anywhere_claims_nothing_false(name):
    text = TEXTS[name]
    truth = facts(gx.parse(text))
    for end in range(len(text)):
        if snapshot := read_or_refuse(text[:end]):
            assert facts(snapshot) <= truth, text[:end]


@pytest.mark.parametrize("name", TEXTS)
def test_a_text_that_lost_its_start_or_one_line_claims_nothing_false(name):
    lines = TEXTS[name].splitlines(keepends=True)
    truth = facts(gx.parse(TEXTS[name]))
    for at in range(len(lines)):
        for text in ("".join(lines[at:]), "".join(lines[:at] + lines[at + 1 :])):
            if snapshot := read_or_refuse(text):
                assert facts(snapshot) <= truth, text


@pytest.mark.parametrize("name", TEXTS)
def test_a_text_cropped_at_any_width_claims_nothing_false(name):
    lines = TEXTS[name].expandtabs().splitlines()
    truth = facts(gx.parse(TEXTS[name]))
    for width in range(max(map(len, lines))):
        text = "\n".join(line[:width] for line in lines)
        if snapshot := read_or_refuse(text):
            assert facts(snapshot) <= truth, text


@pytest.mark.parametrize(("text", "last"), [(TWO_SOCKETS, "GPU2\tPXB"), (NVBANDWIDTH, "121.25"), (P2P_TEST, "121.25")])
def test_a_cut_table_keeps_its_first_rows_and_warns(text, last):
    snapshot = gx.parse(text[: text.index(last) + len(last)])
    assert len(snapshot.topology.gpus) == 4
    assert len(facts(snapshot)) > 10
    assert "cut off" in snapshot.notes[0]


EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 40),
        st.sampled_from(["", "\n", " ", "0", "9" * 30, "-1", "X", "GPU7", "N/A", "nan", '"', "<", "\u0663", "NV0 "]),
    ),
    min_size=1,
    max_size=4,
)


@seeded
@given(st.sampled_from(list(EVERYTHING)), EDITS, st.sampled_from(list(EVERYTHING)))
def test_any_edit_is_refused_or_gives_a_snapshot_that_saves(name, edits, other):
    text = EVERYTHING[name]
    for place, removed, inserted in edits:
        at = int(place * len(text))
        text = text[:at] + inserted + text[at + removed :]
    for paste in (text, text + EVERYTHING[other]):
        if snapshot := read_or_refuse(paste):
            assert decode_snapshot(snapshot.to_json()) == snapshot


@seeded
@given(st.data(), st.sampled_from([None, -1, 10**30, 1e308, "", "gpu9", [], {}, [[]], True]))
def test_any_edit_of_a_snapshot_is_refused_or_read(data, value):
    document = json.loads(gx.parse(TWO_SOCKETS + NVBANDWIDTH).to_json())
    parent, key = {"": document}, ""
    while isinstance(parent[key], dict | list) and parent[key] and (key == "" or data.draw(st.integers(0, 5))):
        parent = parent[key]
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
    parent[key] = value
    with suppress(gx.ExplorerError):
        snapshot = read_contents([("a", json.dumps(document).encode()), ("b", EVERYTHING["hwloc"].encode())])
        assert to_csv(snapshot).count("\r\n") == len(snapshot.measurements) + 1
