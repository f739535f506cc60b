"""A machine's state, read live."""

import time
from types import SimpleNamespace

import pytest

import gpuexplorer as gx
from gpuexplorer.core.health import GpuHealth, NvlinkErrors
from gpuexplorer.drivers.nvml import Nvml
from gpuexplorer.engine.connection import Connection
from gpuexplorer.machines.cuda.conditions import ConditionsRecorder
from gpuexplorer.machines.discovery.assembly import discover_with_nvml
from gpuexplorer.machines.discovery.kmsg import Kmsg
from gpuexplorer.machines.local import LocalMachine
from tests.fakes import nvml
from tests.fakes.cuda import FakeCuda
from tests.fakes.machines import SMALL

SWITCH = 2, "0000:c1:00.0"


def record(bus, code, age_s=0):
    return f"4,1,{max(int((time.monotonic() - age_s) * 1e6), 0)},-;NVRM: Xid (PCI:0000:{bus}:00): {code}, pid=1\n"


def connected(monkeypatch, sysfs, cuda, gpus):
    nvml.install(monkeypatch, gpus)
    kmsg = Kmsg(sysfs.root)
    topology, devices = discover_with_nvml(cuda.cuda, Nvml(), sysfs, kmsg)
    return Connection(LocalMachine(topology, cuda.cuda, ConditionsRecorder(topology, devices, sysfs, kmsg)))


def test_discovery_reads_the_counters_in_nvmls_order(found):
    gpus = nvml.gpus_of(cuda := FakeCuda(2))
    gpus[1] |= {
        "TotalEccErrors": lambda uncorrected, lifetime: [[90, 91], [1, 5]][uncorrected][lifetime],
        "MemoryErrorCounter": lambda uncorrected, lifetime, place: 2 * ((uncorrected, lifetime, place) == (1, 1, 7)),
        "RemappedRows": (30, 4, 1, 0),
        "BAR1MemoryInfo": SimpleNamespace(bar1Total=1 << 37),
        **nvml.fields({230: 1}),
    }
    healthy, faulty = found(cuda, gpus).gpus
    assert (healthy.health, healthy.bar1_bytes, faulty.bar1_bytes) == (GpuHealth(), None, 1 << 37)
    assert faulty.health == GpuHealth(1, 5, 2, None, 4, True, False, needs_reset=True)


@pytest.mark.parametrize(
    ("driver", "counts"),
    [
        (nvml.fields({161: [0, 1], 162: [0, 2], 163: [0, 3]}), (1, 2, 3)),
        (nvml.fields({215: [0, 2], 221: [0, 3]}), (0, 2, 3)),
        ({"NvLinkErrorCounter": lambda link, counter: link * (counter + 1)}, (1, 2, 7)),
    ],
    ids=["hopper", "blackwell", "old"],
)
def test_each_generation_has_its_own_nvlink_counters(found, driver, counts):
    (gpu,) = nvml.gpus_of(cuda := FakeCuda(1))
    topology = found(cuda, [gpu | nvml.nvlinks(SWITCH, SWITCH) | driver])
    assert topology.gpu(0).health.nvlink_errors == (NvlinkErrors(1, *counts),)


def test_ports_and_gpudirect(found, sysfs):
    port = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
    adapter = sysfs.root / "sys/bus/pci/devices/0000:20:00.0/infiniband/mlx5_0"
    nvml.write_files(
        adapter,
        {"hca_type": "MT4129", "fw_ver": "28.39.1002\n", **{f"ports/1/{name}": text for name, text in port.items()}},
    )
    gpus = nvml.gpus_of(cuda := FakeCuda(1))
    topology = found(cuda, gpus)
    (nic,) = topology.nics
    assert (nic.down, nic.rate_gbit, nic.infiniband, nic.chip, topology.gpu(0).gpudirect) == (
        False,
        400,
        True,
        "MT4129",
        "DMA-BUF",
    )
    assert (nic.firmware_version, topology.gpu(0).vbios_version) == ("28.39.1002", "96.00.74.00.01")
    cuda.attributes["DMA_BUF_SUPPORTED"] = 0
    assert "no-gpudirect" in [each.code for each in gx.diagnose(gx.Snapshot(found(cuda, gpus)))]
    (sysfs.root / "sys/module/nvidia_peermem").mkdir(parents=True)
    nvml.write_files(adapter, {"ports/1/state": "1: DOWN", "ports/1/phys_state": "2: Polling"})
    topology = found(cuda, gpus)
    (nic,) = topology.nics
    assert (nic.down, nic.rate_gbit, nic.port_state, topology.gpu(0).gpudirect) == (
        True,
        None,
        "polling",
        "nvidia-peermem",
    )


def test_a_run_sees_what_grew_and_what_was_logged_during_it(monkeypatch, sysfs):
    nvml.write_files(sysfs.root, {"dev/kmsg": record("10", 13)})
    gpus = nvml.gpus_of(cuda := FakeCuda(2))
    for at, gpu in enumerate(gpus):
        gpu |= nvml.nvlinks(SWITCH) | {
            "NvLinkErrorCounter": lambda _, counter, at=at: (counter == 0) * (5000 + 3 * at * (at in cuda.contexts))
        }
    connection = connected(monkeypatch, sysfs, cuda, gpus)
    with (sysfs.root / "dev/kmsg").open("a") as log:
        log.write(record("11", 74))
    snapshot = connection.run("host_to_device_memcpy_ce", **SMALL)
    assert [each.code for each in snapshot.topology.kernel_events] == [13]
    assert [each.nvlink_errors for each in snapshot.conditions] == [(), (NvlinkErrors(0, 3),)]
    by_part = {
        (each.subjects, code): each.severity
        for each in gx.diagnose(snapshot)
        for code in (each.code, *each.joined_codes)
    }
    assert by_part[("gpu1",), "xid-nvlink"] == "fail"
    assert by_part[("gpu0",), "xid-application"] == "info"


def test_an_event_has_its_age_and_a_job_hears_only_of_its_own_gpus(monkeypatch, sysfs):
    nvml.write_files(sysfs.root, {"dev/kmsg": record("10", 48, age_s=9) + record("99", 79)})
    gpus = nvml.gpus_of(cuda := FakeCuda(1))
    own, lost = connected(monkeypatch, sysfs, cuda, gpus).topology.kernel_events
    assert (own.code, lost.code) == (48, 79)
    assert own.age_s - lost.age_s == pytest.approx(9, abs=1)
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "0")
    topology, _ = discover_with_nvml(cuda.cuda, Nvml(), sysfs, Kmsg(sysfs.root))
    assert [each.code for each in topology.kernel_events] == [48]


def test_a_log_that_cannot_be_read_is_listed_with_its_command(monkeypatch, sysfs):
    cuda = FakeCuda(1)
    snapshot = connected(monkeypatch, sysfs, cuda, nvml.gpus_of(cuda)).run("host_to_device_memcpy_ce", **SMALL)
    assert snapshot.topology.kernel_events is None
    assert any("Xids" in each.what and "sudo dmesg" in each.why for each in gx.diagnose(snapshot).unchecked)
