"""What a diagnosis returns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, overload

import msgspec

from gpuexplorer._version import __version__
from gpuexplorer.core.display import Displayable
from gpuexplorer.core.measurement import CellKey, Origin
from gpuexplorer.core.record import Record
from gpuexplorer.core.units import counted, listed, one_line

_MOST_DEVICES_SHOWN = 4


class Severity(StrEnum):
    FAIL = "fail"
    WARN = "warn"
    INFO = "info"

    @property
    def rank(self) -> int:
        """0 for the most severe."""
        return list(Severity).index(self)


class NextStep(StrEnum):
    RESET = "reset"
    RESEAT = "reseat"
    REPLACE = "replace"
    IGNORE = "ignore"

    @property
    def words(self) -> str:
        return {
            NextStep.RESET: "Reset the GPU once its jobs have ended, or reboot. If it recurs, call the vendor.",
            NextStep.RESEAT: "Reseat the part and its cables, with the node drained. If it recurs, call the vendor.",
            NextStep.REPLACE: "Replace the GPU. Its vendor will ask for the file that nvidia-bug-report.sh writes.",
            NextStep.IGNORE: "Ignore it, unless it keeps coming back.",
        }[self]


class DeviceIdentity(Record, frozen=True, omit_defaults=False):
    """What a vendor needs to find a part."""

    id: str
    host: str | None
    bus_id: str | None
    uuid: str | None
    serial: str | None

    def __str__(self) -> str:
        fields = {"bus id": self.bus_id, "UUID": self.uuid, "serial": self.serial}
        where = f" on {self.host}" if self.host else ""
        return f"{self.id}{where}: {', '.join(f'{name} {value}' for name, value in fields.items() if value)}"


class Rate(Record, frozen=True, omit_defaults=False):
    """The best figure of one path, beside what was expected of it."""

    probe: str
    src: str
    dst: str
    origin: Origin
    measured_gbps: float
    expected_gbps: float | None
    expected_from: Literal["baseline", "model", "siblings", "ceiling"] | None
    run: str | None = None


class Provenance(Record, frozen=True):
    hosts: tuple[str, ...] = ()
    time: str | None = None  # of the latest run, in ISO 8601
    driver_version: str | None = None  # None where the runs differ
    cuda_version: str | None = None


class Finding(Record, frozen=True, omit_defaults=False):
    """A fault, or a note on a figure that looks like one."""

    code: str
    severity: Severity
    subjects: tuple[str, ...]  # ids of parts, the likeliest first
    title: str
    evidence: tuple[str, ...]
    cause: str
    confirm: str  # a read-only command
    cells: tuple[CellKey, ...] = ()  # the key of each cell that it explains
    links: tuple[tuple[str, str], ...] = ()  # the two ends of each faulty link
    run: str | None = None  # its host or file, where several runs were judged
    devices: tuple[DeviceIdentity, ...] = ()  # those of its subjects that the source identifies
    measured_gbps: float | None = None  # of its worst figure, if it is about bandwidth
    expected_gbps: float | None = None
    next_step: NextStep | None = None  # where the evidence decides it
    joined_codes: tuple[str, ...] = ()  # of the states that it reports as well

    @property
    def device_lines(self) -> list[str]:
        more = len(self.devices) - _MOST_DEVICES_SHOWN
        return [*map(str, self.devices[:_MOST_DEVICES_SHOWN]), *([f"and {counted(more, 'more device')}"] * (more > 0))]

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
    """The worst finding decides. With none, the verdict is `pass` only if nothing is undecided."""
    worst = min((finding.severity for finding in findings), key=lambda each: each.rank, default=Severity.INFO)
    return str(worst) if worst is not Severity.INFO else "unknown" if undecided else "pass"


@dataclass(frozen=True, repr=False)
class Diagnosis(Sequence[Finding], Displayable):
    """A sequence of findings, the most severe first, with what was and was not checked."""

    findings: tuple[Finding, ...]
    checked: tuple[str, ...]
    unchecked: tuple[Unchecked, ...]
    judged_cells: int
    origins: tuple[Origin, ...]
    undecided: tuple[Unchecked, ...]  # those of `unchecked` that rule out a pass
    notes: tuple[str, ...]  # from reading or running
    runs: tuple[RunVerdict, ...]  # where there were several
    provenance: Provenance
    rates: tuple[Rate, ...] = ()  # only on request, since a rack has thousands
    figure_origins: tuple[Origin, ...] = ()  # those of `origins` that gave figures
    timed_out: bool = False  # the time limit of `check` cut it short
    is_screen: bool = False  # it rests on a few partners of each GPU

    @property
    def alarms(self) -> list[Finding]:
        """The failures and warnings."""
        return [each for each in self.findings if each.severity is not Severity.INFO]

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
        figures = counted(self.judged_cells, f"{' and '.join(self.figure_origins)} figure".lstrip())
        figures += " of a screen" * self.is_screen
        worst = [run.name for run in self.runs if run.verdict == self.verdict != "pass"]
        where = f" of {len(self.runs)} runs" * bool(self.runs) + f"; see {listed(worst)}" * bool(worst)
        if self.timed_out:
            return f"{found or 'No verdict'}: time ran out after {figures}"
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
            "timed_out",
            "is_screen",
        )
        hosts, time, driver, cuda = msgspec.structs.astuple(self.provenance)
        return msgspec.json.encode(
            {
                **{field: getattr(self, field) for field in fields},
                "host": hosts[0] if len(hosts) == 1 else None,
                "hosts": hosts,
                "time": time,
                "versions": {"gpuexplorer": __version__, "driver": driver, "cuda": cuda},
                **({"rates": self.rates} if self.rates else {}),
            }
        )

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
