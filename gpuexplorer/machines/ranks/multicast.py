"""A multicast object with one member in each rank."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from gpuexplorer.core.errors import MeasurementError
from gpuexplorer.machines.cuda.buffers import DeviceBuffer
from gpuexplorer.machines.cuda.multicast import bound_memory, explaining_multicast, mapped, padded
from gpuexplorer.machines.ranks.sharing import SharedMemory
from gpuexplorer.machines.ranks.team import Team

_SOCKET_TIMEOUT_S = 10.0


def shared_multicast(memory: SharedMemory, size_bytes: int) -> tuple[int, DeviceBuffer]:
    """The address whose stores reach every rank of the team, and this rank's own view of what it receives."""
    team, device, fabric = memory.team, memory.device, memory.fabric
    virtual, leader = device.cuda.virtual, team.ranks[0]

    def keep(multicast: int) -> int:
        memory.own.defer(partial(virtual.release, multicast))
        return multicast

    @explaining_multicast()
    def create() -> tuple[int, int, int | None]:
        device.use()
        step_bytes = virtual.multicast_granularity_bytes(len(team.ranks), size_bytes, fabric=fabric)
        total_bytes = padded(size_bytes, step_bytes)
        created = keep(virtual.create_multicast(len(team.ranks), total_bytes, fabric=fabric)) if team.leads else None
        return step_bytes, total_bytes, created

    granularity_bytes, padded_bytes, original = team.each(create)[leader]
    assert original is not None
    if fabric:
        handle = team.each(lambda: virtual.export_to_fabric(original) if team.leads else b"")[leader]
        handles = team.each(lambda: original if team.leads else keep(virtual.import_from_fabric(handle)))
    else:
        with ExitStack() as opened:
            descriptor = team.each(lambda: _kept(opened, virtual.export_to_file(original)) if team.leads else -1)[
                leader
            ]
            descriptor = pass_descriptor(team, descriptor, opened)
            handles = team.each(lambda: original if team.leads else keep(virtual.import_from_file(descriptor)))
    multicast = handles[team.rank]
    # Binding and mapping block until every member has been added.
    team.each(explaining_multicast()(partial(virtual.add_member, multicast, team.rank)))

    @explaining_multicast()
    def bind() -> tuple[int, int]:
        view = bound_memory(memory.own, multicast, device, padded_bytes, granularity_bytes, fabric=fabric)
        return mapped(memory.borrowed, multicast, padded_bytes, [device], granularity_bytes), view

    address, view = team.each(bind)[team.rank]
    return address, DeviceBuffer(device, view, size_bytes)


def pass_descriptor(team: Team, descriptor: int, opened: ExitStack) -> int:
    """The leader's open file in every rank of one node, through a socket in a folder that only this user can enter."""
    channel = opened.enter_context(socket.socket(socket.AF_UNIX))
    channel.settimeout(_SOCKET_TIMEOUT_S)

    @_explaining_sockets()
    def listen() -> str:
        path = str(Path(opened.enter_context(tempfile.TemporaryDirectory(prefix="gpuexplorer-")), "s"))
        channel.bind(path)
        channel.listen(len(team.ranks))
        return path

    @_explaining_sockets()
    def hand_over(path: str) -> int:
        if not team.leads:
            channel.connect(path)
            if received := socket.recv_fds(channel, 1, 1)[1]:
                return _kept(opened, received[0])
            raise ConnectionResetError
        for _ in team.ranks[1:]:
            with channel.accept()[0] as follower:
                socket.send_fds(follower, [b"\0"], [descriptor])
        return descriptor

    path = team.each(listen if team.leads else str)[team.ranks[0]]
    return team.each(partial(hand_over, path))[team.rank]


@contextmanager
def _explaining_sockets() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MeasurementError(f"The multicast handle cannot be passed between the ranks: {error!r}.") from error


def _kept(opened: ExitStack, descriptor: int) -> int:
    opened.callback(os.close, descriptor)
    return descriptor
