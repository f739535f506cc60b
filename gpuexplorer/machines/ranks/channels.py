"""How each protocol moves a message, through the libraries that users call. Every call is done on return."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuexplorer.buffers import CollectiveDeviceBuffer, CommunicationBuffer, DeviceArray, SpaceWrapper
from gpuexplorer.core.messages import Exchange, Messages
from gpuexplorer.machines.host.memory import require_host_memory
from gpuexplorer.machines.ranks.bells import Bell

DTYPE = "float32"
ELEMENT_BYTES = 4
HOST_DEVICE = "host"


@dataclass(frozen=True)
class End:
    """One rank's place in an exchange. Ranks go by their number in the job."""

    messages: Messages
    rank: int
    device: int | str  # as the buffer libraries take it
    group: Sequence[int]  # the ranks of the communicator or the collective buffer, in its order
    bell: Bell

    @property
    def count(self) -> int:
        return self.messages.size_bytes // ELEMENT_BYTES

    @property
    def inbox_count(self) -> int:
        return inbox_count(self.messages)

    def neighbour(self, step: int) -> int:
        ranks = self.messages.ranks
        return ranks[(ranks.index(self.rank) + step) % len(ranks)]

    def new_array(self) -> Any:
        if isinstance(self.device, int):
            return DeviceArray(self.count, DTYPE, device=self.device)
        require_host_memory(self.messages.size_bytes)
        return np.empty(self.count, DTYPE)


def inbox_count(messages: Messages) -> int:
    return 2 if messages.exchange is Exchange.HALO else 1


class Channel(ABC):
    """Sends the outbox. The first inbox receives from the rank before this one, and the second from the one after."""

    outbox: Any
    inboxes: list[Any]

    def __init__(self, end: End) -> None:
        self.end = end
        self.before, self.after = (end.group.index(end.neighbour(step)) for step in (-1, 1))

    @abstractmethod
    def send(self) -> None:
        """To the rank after this one."""

    @abstractmethod
    def receive(self) -> None:
        """From the rank before this one."""

    @abstractmethod
    def halo(self) -> None: ...

    @abstractmethod
    def all_reduce(self) -> None:
        """Into the first inbox."""


class HostChannel(Channel):
    """MPI as it is, on ordinary host memory."""

    def __init__(self, end: End, comm: Any) -> None:
        super().__init__(end)
        self._comm = comm
        self.outbox, *self.inboxes = (end.new_array() for _ in range(1 + end.inbox_count))

    def send(self) -> None:
        self._comm.Send(self.outbox, self.after)

    def receive(self) -> None:
        self._comm.Recv(self.inboxes[0], self.before)

    def halo(self) -> None:
        comm = self._comm
        requests = [comm.Irecv(self.inboxes[0], self.before, 0), comm.Irecv(self.inboxes[1], self.after, 1)]
        requests += [comm.Isend(self.outbox, self.after, 0), comm.Isend(self.outbox, self.before, 1)]
        for request in requests:
            request.Wait()

    def all_reduce(self) -> None:
        self._comm.Allreduce(self.outbox, self.inboxes[0])


class MpiChannel(HostChannel):
    """GPU memory over MPI: staged whole, staged in chunks, or handed over as it is."""

    def __init__(self, end: End, comm: Any) -> None:
        super().__init__(end, comm)
        protocol, size_bytes = end.messages.protocol.value, end.messages.size_bytes
        self._senders, self._receivers = (
            [CommunicationBuffer(size_bytes, protocol, device=end.device, comm=comm) for _ in self.inboxes]
            for _ in range(2)
        )
        if end.messages.exchange is Exchange.ALL_REDUCE:
            self._wrapper = SpaceWrapper(protocol, fills_recv=True)

    def send(self) -> None:
        self._senders[0].send(self.after, data=self.outbox)

    def receive(self) -> None:
        self._receivers[0].recv(self.before, out=self.inboxes[0])

    def halo(self) -> None:
        sources = enumerate((self.before, self.after))
        requests = [self._receivers[tag].irecv(source, tag, out=self.inboxes[tag]) for tag, source in sources]
        for tag, dest in enumerate((self.after, self.before)):
            requests.append(self._senders[tag].isend(dest, tag, data=self.outbox))
        for request in requests:
            request.wait()

    def all_reduce(self) -> None:
        self._wrapper.call(self._comm.Allreduce, self.outbox, self.inboxes[0])


class PointerChannel(Channel):
    """The sender writes into its peer's part of a collective buffer, which holds the outbox and then the inboxes."""

    def __init__(self, end: End, buffer: CollectiveDeviceBuffer) -> None:
        super().__init__(end)
        self._buffer, self._bell = buffer, end.bell
        self._rank_before, self._rank_after = end.neighbour(-1), end.neighbour(1)
        starts = range(0, (1 + end.inbox_count) * end.count, end.count)
        self.outbox, *self.inboxes = (buffer.array[start : start + end.count] for start in starts)
        if end.messages.exchange is Exchange.ALL_REDUCE:
            self.inboxes = [end.new_array()]

    def send(self) -> None:
        self._buffer.put(self.after, self.outbox, offset=self.end.count)
        self._bell.ring(self._rank_after)

    def receive(self) -> None:
        self._bell.wait(self._rank_before)

    def halo(self) -> None:
        self.send()
        self._buffer.put(self.before, self.outbox, offset=2 * self.end.count)
        self._bell.ring(self._rank_before)
        self.receive()
        self._bell.wait(self._rank_after)

    def all_reduce(self) -> None:
        self._buffer.all_reduce(self.inboxes[0])


class NcclChannel(Channel):
    """A registered buffer sends from its start and receives there, so a pair has one buffer for each direction."""

    def __init__(self, end: End, buffers: Sequence[CollectiveDeviceBuffer]) -> None:
        super().__init__(end)
        is_pair = end.messages.exchange in (Exchange.STREAM, Exchange.PING_PONG)
        self._out, self._in = buffers[::-1] if is_pair and end.rank != end.messages.ranks[0] else buffers
        self.outbox = self._out.array[: end.count]
        self.inboxes = [self._in.array[: end.count]] if is_pair else [end.new_array() for _ in range(end.inbox_count)]

    def send(self) -> None:
        self._out.send(self.after, self.end.count)

    def receive(self) -> None:
        self._in.recv(self.before, self.end.count)

    def halo(self) -> None:
        self._out.exchange(self.inboxes[0], dest=self.after, source=self.before)
        self._out.exchange(self.inboxes[1], dest=self.before, source=self.after)

    def all_reduce(self) -> None:
        self._out.all_reduce(self.inboxes[0])
