"""Which memory an MPI call should see, and the copies around it, after XGC. It needs neither MPI nor a GPU."""

from gpuexplorer.buffers.rules import Space, Step, asked
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.record import Record

OPTIONS = ("always_gpu", "mixed_gpu", "mixed_host", "always_host")


class Copy(Record, frozen=True):
    """A copy between two of `send`, `recv`, `send_mirror` and `recv_mirror`."""

    src: str
    dst: str
    src_space: Space
    dst_space: Space


class SpacePlan(Record, frozen=True):
    space: Space  # of every pointer that MPI is given
    arguments: tuple[str, ...]  # what the call is given: buffers, mirrors or `in_place`
    mirrors: tuple[str, ...]
    before: tuple[Copy, ...]
    after: tuple[Copy, ...]
    steps: tuple[Step, ...]


def plan_spaces(
    send: Space,
    recv: Space | None = None,
    *,
    cuda_aware: bool | None,
    option: str | None = None,
    in_place: bool = False,
    fills_recv: bool = False,
) -> SpacePlan:
    """Plan a call on two buffers, or on one that is both sent and received.

    A receive mirror starts as a copy of `recv`, so that what the call leaves alone survives, unless `fills_recv`.
    """
    for space in (send, recv or send):
        if space not in ("host", "device"):
            raise unknown_name("space", space, ("host", "device"))
    space, steps = _choose_space(send, recv, option or ("mixed_gpu" if recv else "always_gpu"), cuda_aware)
    sent = "send" if send == space else "send_mirror"
    if recv is None:
        there = () if send == space else (Copy("send", sent, send, space),)
        back = () if send == space else (Copy(sent, "send", space, send),)
        return SpacePlan(space, (sent,), _mirrors(sent), there, back, tuple(steps))

    received = "recv" if recv == space else "recv_mirror"
    if in_place:
        steps.append(asked("In place: does the send buffer need staging?", send != space))
    before = []
    if in_place and send != space:
        sent = "in_place"
        before.append(Copy("send", received, send, space))
    else:
        if send != space:
            before.append(Copy("send", sent, send, space))
        if recv != space and not fills_recv:
            before.append(Copy("recv", received, recv, space))
    after = () if recv == space else (Copy(received, "recv", space, recv),)
    return SpacePlan(space, (sent, received), _mirrors(sent, received), tuple(before), after, tuple(steps))


def _choose_space(send: Space, recv: Space | None, option: str, cuda_aware: bool | None) -> tuple[Space, list[Step]]:
    if option not in OPTIONS:
        raise unknown_name("space option", option, OPTIONS)
    if recv is None and option.startswith("mixed"):
        raise ExplorerError(f"{option} compares two buffers. With one, choose always_gpu or always_host.")
    steps = [Step("Which space option?", option)]
    if option == "always_host":
        return "host", steps
    steps.append(asked("Is MPI CUDA-aware?", cuda_aware))
    on_device = bool(cuda_aware)
    if on_device and option == "mixed_gpu":
        steps.append(asked("Is either buffer on a GPU?", on_device := "device" in (send, recv)))
    elif on_device and option == "mixed_host":
        steps.append(asked("Are both buffers on a GPU?", on_device := send == recv == "device"))
    return "device" if on_device else "host", steps


def _mirrors(*names: str) -> tuple[str, ...]:
    return tuple(name for name in names if name.endswith("_mirror"))
