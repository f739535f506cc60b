"""Advice for a terminal, and for a notebook's output."""

from collections.abc import Iterator, Sequence
from io import StringIO

from rich.console import Console, RenderableType

from gpuexplorer.analysis.advice.advice import Advice, Candidate, RulePick
from gpuexplorer.analysis.advice.crossovers import TIE
from gpuexplorer.analysis.advice.words import (
    BUFFER_WORDS,
    PATTERN_WORDS,
    PLACEMENT_WORDS,
    PROTOCOL_WORDS,
    against,
    format_ratio,
    format_time,
)
from gpuexplorer.buffers.rules import Leg
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.protocols import COLLECTIVE_PROTOCOLS, MPI_PROTOCOLS, Protocol
from gpuexplorer.core.units import format_bytes, listed
from gpuexplorer.views.text.lines import print_trimmed
from gpuexplorer.views.text.tables import plain, table

_TABLE_SIZES_BYTES = tuple(16**power for power in range(1, 8))[1:]
_NOTEBOOK_WIDTH = 110


def advice_in_brief(advice: Advice) -> Iterator[RenderableType]:
    """What to do, how long it takes, and the best alternative."""
    situation = advice.question.situation
    yield plain(f"{Protocol(advice.protocol).spec.action} [{advice.protocol}].", "bold")
    yield from (plain(f"Warning: {each}", "red") for each in advice.warnings)
    asked = [f"{PATTERN_WORDS[situation.pattern]} of {format_bytes(advice.question.size_bytes)}"]
    asked += [f"{situation.ranks:,} ranks"] if situation.ranks else []
    asked += [listed(map(gpu_end, advice.gpus)) if advice.gpus else BUFFER_WORDS[situation.buffers]]
    time = f"{format_time(advice.time_s)} ({advice.basis})" if advice.time_s else "No time is known"
    yield plain(f"{time}: {', '.join([*asked, PLACEMENT_WORDS[situation.placement]])}.")
    others = [each for each in advice.candidates if each.time_s and each.protocol != advice.protocol]
    by_mpi = [each for each in others if each.protocol in MPI_PROTOCOLS and advice.protocol in COLLECTIVE_PROTOCOLS]
    if advice.time_s and (other := next(iter(by_mpi or others), None)) and other.time_s:
        action = Protocol(other.protocol).spec.action
        ratio = other.time_s / advice.time_s
        slower = "about the same" if ratio < TIE else f"{format_ratio(ratio)} the time"
        cost = f"{format_time(other.time_s)} ({other.basis}), {slower}"
        label = "With MPI alone" if by_mpi else "Next best"
        yield plain(f"{label}: {action[0].lower()}{action[1:]} [{other.protocol}]: {cost}.")
    yield from (plain(f"Note: {each}") for each in advice.caveats if each not in advice.warnings)
    yield plain("--verbose compares every protocol, and --snippet prints a program.", "dim")


def advice_text(advice: Advice) -> Iterator[RenderableType]:
    """Everything but the snippet, whose lines must not be wrapped."""
    situation = advice.question.situation
    asked = PATTERN_WORDS[situation.pattern], BUFFER_WORDS[situation.buffers], PLACEMENT_WORDS[situation.placement]
    yield plain("; ".join(asked).replace(asked[0], asked[0].capitalize(), 1))
    yield plain(advice, "bold")
    yield plain(f"  {_diagram(advice.hops)}")
    yield from _heading("Protocols")
    yield table(("", "Time", "Ratio", "Basis, or why not"), (_row(each, advice) for each in advice.candidates))
    if any(each.curve for each in advice.candidates):
        yield from _heading("Time against size (~ is modelled, * is interpolated or extrapolated)")
        yield table(("", *map(format_bytes, _TABLE_SIZES_BYTES)), _curve_rows(advice.candidates), numeric=True)
        for each in advice.crossovers:
            yield plain(f"  From {format_bytes(each.size_bytes)}, {each.above} is faster than {each.below}.")
        if not advice.crossovers:
            yield plain("  One protocol is fastest at every size that has a time.")
    yield from _heading("What each library's rule picks")
    for pick in advice.rules:
        yield from (plain(line, "" if pick.protocol else "dim") for line in _rule_lines(pick, advice))
    if advice.notes:
        yield from _heading("Notes")
        yield from (plain(f"  {note}") for note in advice.notes)


def _heading(words: str) -> tuple[RenderableType, ...]:
    return "", plain(words, "bold")


def advice_bundle(advice: Advice) -> dict[str, str]:
    console = Console(file=(text := StringIO()), width=_NOTEBOOK_WIDTH, force_jupyter=False, color_system=None)
    for renderable in advice_text(advice):
        print_trimmed(console, renderable)
    return {"text/plain": f"{text.getvalue()}\n{advice.snippet}"}


def _row(candidate: Candidate, advice: Advice) -> tuple[object, ...]:
    if candidate.time_s is None or advice.time_s is None:
        return plain(candidate.protocol, "dim"), "-", "-", plain(candidate.reason, "dim")
    ratio = format_ratio(candidate.time_s / advice.time_s)
    return (
        candidate.protocol,
        format_time(candidate.time_s),
        ratio,
        f"{candidate.basis}: {PROTOCOL_WORDS[candidate.protocol]}",
    )


def _curve_rows(candidates: Sequence[Candidate]) -> Iterator[list[str]]:
    for each in candidates:
        if curve := each.curve:
            times_s = ((curve.time_s(size), _mark(curve.basis(size))) for size in _TABLE_SIZES_BYTES)
            yield [each.protocol, *(mark + format_time(time_s) if time_s else "-" for time_s, mark in times_s)]


def _mark(basis: str) -> str:
    return "~" if basis == "modelled" else "" if basis in ("measured", "imported") else "*"


def _rule_lines(pick: RulePick, advice: Advice) -> Iterator[str]:
    name = f"  {pick.library}, after {pick.after}"
    if pick.protocol is None:
        yield f"{name}: does not apply. {pick.reason}"
        return
    if pick.time_s and advice.time_s:
        relative = "as recommended" if pick.protocol == advice.protocol else against(pick.time_s / advice.time_s)
        cost = f"{format_time(pick.time_s)}, {pick.basis}; {relative}"
    else:
        cost = pick.reason or "no time"
    yield f"{name}: {pick.protocol} ({cost})"
    yield from (f"      {step.question} {step.answer}" for step in pick.steps)
    yield f"      {_diagram(pick.hops)}"


def _diagram(hops: Sequence[Leg]) -> str:
    return f"[{hops[0].src}]" + "".join(f" --{hop.by}--> [{hop.dst}]" for hop in hops)
