"""Render, damage as a paste would, and read back."""

import json
import re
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


@pytest.mark.parametrize("prefix", ["[1,0]<stdout>:", "node7: ", "bench-1  | ", "(Worker pid=12) ", "[10:11:12] INFO "])
@pytest.mark.parametrize("name", TEXTS)
def test_launchers_and_loggers(name, prefix):
    assert gx.parse(prefixed(prefix)(TEXTS[name])) == gx.parse(TEXTS[name])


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
