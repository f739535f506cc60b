"""One line, fit for `scontrol update state=drain reason=...`."""

from gpuexplorer.analysis.diagnosis import Diagnosis
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.units import one_line
from gpuexplorer.views.text.verdicts import subject_words

_MOST_CHARACTERS = 120


def render(diagnosis: Diagnosis, duration_s: float, scope: str) -> bytes:
    """The verdict and the part come first, since `sinfo -R` shows 20 characters."""
    remarks = ["modelled"] * (Origin.MODELLED in diagnosis.origins)
    if alarms := diagnosis.alarms:
        worst = alarms[0]
        hosts = {each.host for each in worst.devices if each.host}
        where = f" on {hosts.pop()}" if len(hosts) == 1 < len(diagnosis.provenance.hosts) and not worst.run else ""
        title = worst.title.removeprefix(f"{worst.run}: ").removesuffix(where and f",{where}")
        words = f"{subject_words(worst)}{where}: {title}"
        remarks += [f"{len(alarms) - 1} more"] * (len(alarms) > 1) + ["time ran out"] * diagnosis.timed_out
    elif diagnosis.timed_out:
        limit, *others = diagnosis.undecided
        words = limit.why + "".join(f" Undecided: {each.what}" for each in others[:1])
    elif diagnosis.undecided:
        words = f"not checked: {diagnosis.undecided[0]}"
    else:
        words = f"{scope}: " * bool(scope) + diagnosis.headline
    return _line(f"{diagnosis.verdict.upper()} {words}", f" ({', '.join(remarks)})" * bool(remarks))


def render_error(message: str, duration_s: float) -> bytes:
    return _line(f"ERROR {message}", "")


def _line(text: str, ending: str) -> bytes:
    words, room = " ".join(one_line(text).split()), _MOST_CHARACTERS - len(ending)
    return f"{words if len(words) <= room else words[: room - 3] + '...'}{ending}\n".encode()
