"""What a diagnosis returns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, overload

import msgspec

from gpuexplorer.analysis.phrases import listed
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.record import Record
from gpuexplorer.core.units import counted, one_line

CellKey = tuple[str, str, str, str, int | None, int | None]


class Severity(StrEnum):
    FAIL = "fail"
    WARN = "warn"
    INFO = "info"

    @property
    def rank(self) -> int:
        """0 for the gravest."""
        return list(Severity).index(self)


class Finding(Record, frozen=True, omit_defaults=False):
    """One thing that is wrong, or that looks wrong and is not."""

    code: str
    severity: Severity
    subjects: tuple[str, ...]  # ids of parts, the likeliest first
    title: str
    evidence: tuple[str, ...]
    cause: str
    confirm: str  # a command that changes nothing
    cells: tuple[CellKey, ...] = ()  # the key of each cell that it explains
    links: tuple[tuple[str, str], ...] = ()  # the two ends of each link that it blames
    run: str | None = None  # its host or file, where several runs were judged

    def __str__(self) -> str:
        return one_line(f"{self.severity} [{self.code}] {self.title}")

    def __repr__(self) -> str:
        return f"<Finding {self}>"


class Unchecked(Record, frozen=True):
    """A check that the snapshot has no data for."""

    what: str
    why: str

    def __str__(self) -> str:
        return f"{self.what}: {self.why}"


class RunVerdict(Record, frozen=True):
    """The verdict on one of several runs."""

    name: str
    verdict: str


def verdict_of(findings: Iterable[Finding], undecided: Sequence[Unchecked]) -> str:
    """The one rule. Evidence of a fault decides; without any, `pass` needs that nothing is left undecided."""
    worst = min((finding.severity for finding in findings), key=lambda each: each.rank, default=Severity.INFO)
    return str(worst) if worst is not Severity.INFO else "unknown" if undecided else "pass"


@dataclass(frozen=True, repr=False)
class Diagnosis(Sequence[Finding]):
    """A sequence of findings, the gravest first, with what was and was not checked."""

    findings: tuple[Finding, ...]
    checked: tuple[str, ...]
    unchecked: tuple[Unchecked, ...]
    judged_cells: int
    origins: tuple[Origin, ...]
    undecided: tuple[Unchecked, ...]  # those of `unchecked` that rule out a pass
    notes: tuple[str, ...]  # from reading or running
    runs: tuple[RunVerdict, ...]  # where there were several

    @property
    def verdict(self) -> str:
        """`fail`, `warn` or `pass`; or `unknown` when nothing is amiss but the evidence is not enough for a pass."""
        return verdict_of(self.findings, self.undecided)

    @property
    def other_unchecked(self) -> list[Unchecked]:
        """Those of `unchecked` that do not rule out a pass."""
        undecided = set(self.undecided)
        return [each for each in self.unchecked if each not in undecided]

    @property
    def headline(self) -> str:
        counts = Counter(finding.severity for finding in self)
        nouns = {Severity.FAIL: "failure", Severity.WARN: "warning"}
        found = " and ".join(counted(counts[severity], noun) for severity, noun in nouns.items() if counts[severity])
        figures = counted(self.judged_cells, " and ".join(self.origins) + " figure")
        worst = [run.name for run in self.runs if run.verdict == self.verdict != "pass"]
        where = f" of {len(self.runs)} runs" * bool(self.runs) + f"; see {listed(worst)}" * bool(worst)
        if not self.judged_cells:
            return f"{found or 'No verdict'}: no bandwidth could be judged{where and ' in any'}{where}"
        if self.verdict == "unknown":
            return f"No verdict: the evidence is incomplete, with no fault in {figures}{where}"
        return f"{found or 'No fault found'} in {figures}{where}"

    def to_json(self) -> bytes:
        fields = (
            "verdict",
            "origins",
            "judged_cells",
            "findings",
            "checked",
            "unchecked",
            "undecided",
            "notes",
            "runs",
        )
        return msgspec.json.encode({field: getattr(self, field) for field in fields})

    @overload
    def __getitem__(self, at: int) -> Finding: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Finding]: ...
    def __getitem__(self, at: int | slice) -> Finding | Sequence[Finding]:
        return self.findings[at]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def __repr__(self) -> str:
        gaps = [f"Not checked: {'; '.join(each.what for each in self.unchecked)}"] if self.unchecked else []
        return "\n".join(map(one_line, [self.headline, *map(str, self), *gaps]))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from gpuexplorer.views.verdicts import diagnosis_bundle

        return diagnosis_bundle(self)
