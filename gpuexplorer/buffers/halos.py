"""Exchanging halos with blocks of this process and of other ranks. Each exchange is planned once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from gpuexplorer.buffers.communication import CommunicationBuffer
from gpuexplorer.buffers.copying import Work, in_turn, packed_like, prepared_copy
from gpuexplorer.buffers.grid import Grid, Plans
from gpuexplorer.buffers.layout import SIDES, Layout
from gpuexplorer.buffers.messages import PendingMessage, Request
from gpuexplorer.buffers.ordering import run_in_order
from gpuexplorer.buffers.rules import HasProtocol, protocol_name
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.protocols import MPI_PROTOCOLS, Protocol
from gpuexplorer.runtime.buffer import Buffer
from gpuexplorer.runtime.devices import as_gpu

Neighbour = Grid | int | None
Envelope = tuple[str | HasProtocol | None, Any, int]  # the protocol, the communicator and the tag

_OPPOSITE = {"lower": "upper", "upper": "lower"}
_DONE = Request(None, [])


class HaloExchanges:
    """A block's plans, and its message buffers, which outlast a change of plan because pinning is slow."""

    def __init__(self) -> None:
        self._plans = Plans()
        self._buffers: dict[tuple[int, str], tuple[object, CommunicationBuffer, CommunicationBuffer]] = {}
        self._requests = [_DONE] * 3  # by dimension

    def start(self, grid: Grid, dim: int, lower: Neighbour, upper: Neighbour, envelope: Envelope) -> Request:
        if not self._requests[grid.layout.checked_dim(dim)].done:
            self.require_idle()
        key = dim, (lower.serial,) if type(lower) is Grid else lower, (upper.serial,) if type(upper) is Grid else upper
        planned = self._plans.get(key)
        if planned is None or planned[0] != envelope:
            planned = self._plans.add(key, lambda: (envelope, self._plan(grid, dim, lower, upper, envelope)))
        request: Request = planned[1]()
        self._requests[dim] = request
        return request

    def require_idle(self) -> None:
        if busy := [dim for dim, request in enumerate(self._requests) if not request.done]:
            raise ExplorerError(f"A halo exchange along dimension {busy[0]} is in flight. Wait for it first.")

    def close(self) -> None:
        for request in self._requests:
            request.cancel()
        self._plans.clear()
        self._buffers.clear()

    def _plan(
        self, grid: Grid, dim: int, lower: Neighbour, upper: Neighbour, envelope: Envelope
    ) -> Callable[[], Request]:
        protocol, _, tag = envelope
        if protocol is not None:
            protocol_name(protocol, (*MPI_PROTOCOLS, Protocol.HOST), "A halo exchange")
        neighbours = dict(zip(SIDES, (lower, upper), strict=True))
        local = _local_copies(grid, dim, {side: each for side, each in neighbours.items() if isinstance(each, Grid)})
        packs, receives, sends, unpacks, comm = [], [], [], [], None
        for side, rank in neighbours.items():
            if not isinstance(rank, int):
                continue
            edges, halos = (_slabs(grid.layout, grid.storage, dim, side, halo=halo) for halo in (False, True))
            outbox, inbox = self._message_buffers(dim, side, edges, envelope)
            # Messages are tagged by their direction, since both neighbours may be one rank.
            send = outbox._sending(rank, tag + (side == "upper"), None)
            receive = inbox._receiving(rank, tag + (side == "lower"), None)
            if rank >= 0:  # not PROC_NULL, at the end of a grid that does not wrap
                packs.append((_packed(edges, outbox), edges))
                unpacks.append((halos, _packed(halos, inbox)))
                receives.append(receive.irecv)
                sends.append(send.isend)
                comm = outbox._communicator
        storage, posts = grid.storage, receives + sends
        before = local + _queued(storage, _side_copies(packs))
        if posts and storage.memory.is_gpu:
            before.append(storage.synchronize)  # which also ends the last exchange's reading of the inboxes
        unpack = in_turn(_queued(storage, _side_copies(unpacks)))

        def start() -> Request:
            for step in before:
                step()
            pieces: list[PendingMessage] = []
            for post in posts:
                pieces += post()
            if not pieces:
                return _DONE
            pieces[-1] = pieces[-1][0], None, unpack
            return Request(comm, pieces, (posts, storage))

        return start

    def _message_buffers(
        self, dim: int, side: str, slabs: list[Buffer], envelope: Envelope
    ) -> tuple[CommunicationBuffer, CommunicationBuffer]:
        protocol, comm, _ = envelope
        route = getattr(protocol, "protocol", protocol), getattr(protocol, "chunk_bytes", None), comm
        if (dim, side) not in self._buffers or self._buffers[dim, side][0] != route:
            size_bytes, memory, stream = sum(view.size_bytes for view in slabs), slabs[0].memory, slabs[0].stream
            make = partial(CommunicationBuffer, size_bytes, protocol, device=memory.id, comm=comm, stream=stream)
            self._buffers[dim, side] = route, make(), make()
        return self._buffers[dim, side][1:]


def _local_copies(own: Grid, dim: int, neighbours: dict[str, Grid]) -> list[Work]:
    """The steps that fill both halos of each face shared with a block."""
    here, steps = own.borrowed, []
    if own in neighbours.values():
        halos = [_slabs(own.layout, here, dim, side, halo=True) for side in SIDES]
        edges = [_slabs(own.layout, here, dim, side, halo=False) for side in SIDES[::-1]]
        steps += _queued(here, _side_copies(list(zip(halos, edges, strict=True))))
    for side, other in neighbours.items():
        if other is own:
            continue
        _require_neighbours(own.layout, other.layout, dim)
        there, beside = other.borrowed, other.storage.memory is here.memory
        ends = (
            (own.layout, here, dim, side),
            (other.layout, replace(there, stream=here.stream) if beside else there, dim, _OPPOSITE[side]),
        )
        copies = [
            prepared_copy(halo, edge)
            for into, out_of in (ends, ends[::-1])
            for halo, edge in zip(_slabs(*into, halo=True), _slabs(*out_of, halo=False), strict=True)
        ]
        steps += (
            _queued(here, copies, there) if beside else [*_queued(here, copies), here.synchronize, there.synchronize]
        )
    return steps


def _side_copies(sides: list[tuple[list[Buffer], list[Buffer]]]) -> list[Work]:
    """Each side has its destinations and its sources. On a GPU, one kernel serves both sides."""
    if len(sides) == 2 and sides[0][0][0].memory.is_gpu:
        (lower_dst, lower_src), (upper_dst, upper_src) = sides
        return list(map(prepared_copy, map(_stacked, lower_dst, upper_dst), map(_stacked, lower_src, upper_src)))
    return [copy for side in sides for copy in map(prepared_copy, *side)]


def _queued(storage: Buffer, copies: list[Work], *operands: Buffer) -> list[Work]:
    if not (copies and storage.memory.is_gpu):
        return copies
    return [partial(run_in_order, as_gpu(storage.memory), storage.stream, operands, in_turn(copies))]


def _slabs(layout: Layout, storage: Buffer, dim: int, side: str, *, halo: bool) -> list[Buffer]:
    return [layout.slab(region, dim, side, halo=halo) for region in layout.regions(storage)]


def _stacked(first: Buffer, second: Buffer) -> Buffer:
    strides = second.address - first.address, *first.strides_bytes
    return first.view(first.address, (2, *first.shape), first.dtype, strides)


def _require_neighbours(own: Layout, other: Layout, dim: int) -> None:
    def face(layout: Layout) -> Layout:
        return replace(layout, sizes=(*layout.sizes[:dim], 0, *layout.sizes[dim + 1 :]))

    if len(own.sizes) != len(other.sizes) or face(own) != face(other):
        raise ExplorerError(f"Neighbours may differ only in their size along dimension {dim}: {own} is not {other}.")


def _packed(slabs: list[Buffer], buffer: CommunicationBuffer) -> list[Buffer]:
    """Each slab's place in a message. A GPU addresses pinned memory itself, which saves a copy each way."""
    rest, places = replace(buffer._buffer(), memory=slabs[0].memory, stream=slabs[0].stream), []
    for view in slabs:
        places.append(packed_like(view, rest))
        rest = rest[view.size_bytes :]
    return places
