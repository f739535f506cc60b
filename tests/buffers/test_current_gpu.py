"""What other libraries need of the current GPU, and a driver that refuses IPC."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuexplorer.buffers import (
    CollectiveDeviceBuffer,
    CommunicationBuffer,
    SpaceWrapper,
    messages,
    spaces,
    thread_group,
)
from gpuexplorer.buffers.interop import as_buffer
from gpuexplorer.core.errors import ExplorerError, UnsupportedError
from gpuexplorer.drivers import mpi as mpi_driver
from gpuexplorer.drivers.mpi import OVERRIDE
from tests.buffers.on_a_gpu import on_gpu


@pytest.fixture
def mpi(fake, monkeypatch):
    """An MPI that moves nothing. As UCX does, it needs a current context in every call, and notes whose it is."""
    seen = []

    def called(*_):
        seen.append(fake.current)

    class Request:
        Wait, Test, Cancel = called, lambda *_: called() or True, called

    class Comm:
        is_inter, size, Send, Recv = False, 2, called, called
        Isend = Irecv = lambda *_: called() or Request()
        Get_attr = staticmethod(lambda _: 32767)

    status = SimpleNamespace(source=1, count=8)
    module = SimpleNamespace(
        Comm=Comm, Request=Request, COMM_WORLD=Comm(), COMM_NULL=None, Status=lambda: status, seen=seen
    )
    vars(module).update(
        TAG_UB=0, BYTE=0, IN_PLACE=0, PROC_NULL=-1, Exception=OSError, buffer=SimpleNamespace(fromaddress=max)
    )
    for user in (messages, spaces, mpi_driver):
        monkeypatch.setattr(user, "open_mpi", lambda: module)
    monkeypatch.setenv(OVERRIDE, "1")
    return module


def test_the_buffers_gpu_is_current_in_every_mpi_call(mpi):
    with CommunicationBuffer(8, "direct_gpu", device=1) as buffer:
        buffer.send(1)
        buffer.recv(1)
        buffer.isend(1).wait()
        buffer.irecv(1).test()
        buffer.irecv(1)
    assert mpi.seen == [1] * 9


def test_and_in_a_wrapped_call_and_its_wait(mpi):
    SpaceWrapper("direct_gpu").call(mpi.COMM_WORLD.Isend, on_gpu(np.zeros(2), 1))
    assert mpi.seen == [1, 1]


def test_a_tensor_is_exported_with_its_gpu_current(fake):
    array = on_gpu(np.zeros(2), 1)

    def export(**options):
        if fake.stack[-1:] != [2]:  # as PyTorch does
            raise BufferError("It is not on the current device.")
        return array.__dlpack__(**options)

    tensor = SimpleNamespace(__dlpack__=export, __dlpack_device__=array.__dlpack_device__)
    assert as_buffer(tensor).memory.id == 1


@pytest.mark.parametrize(("code", "refusal"), [("NOT_SUPPORTED", True), ("ECC_UNCORRECTABLE", False)])
def test_refused_ipc_is_no_failure(fake, code, refusal):
    fake.errors["cuIpcGetMemHandle"] = code
    with CollectiveDeviceBuffer(comm=thread_group(1)[0]) as buffer, pytest.raises(ExplorerError, match=code) as raised:
        buffer.allocate("ipc", 10)
    assert isinstance(raised.value, UnsupportedError) == refusal
