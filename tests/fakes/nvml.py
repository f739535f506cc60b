"""Stand-ins for NVML's functions and for sysfs. Whatever a GPU's dict lacks is Not Supported."""

from types import SimpleNamespace

import pynvml


def pci(bus_id):
    domain, bus, device = (int(part, 16) for part in bus_id.partition(".")[0].split(":"))
    return SimpleNamespace(domain=domain, bus=bus, device=device)


def nvlinks(*peers, version=6):
    """Each peer is (NVML's device type, bus id), or None for a link that is down."""

    def peer(link):
        if link >= len(peers):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
        return peers[link]

    return {
        "NvLinkState": lambda link: peer(link) is not None,
        "NvLinkVersion": version,
        "NvLinkRemoteDeviceType": lambda link: peer(link)[0],
        "NvLinkRemotePciInfo": lambda link: pci(peer(link)[1]),
    }


def fields(values):
    """A field's value may be a list, with an entry for each link."""

    def answer(asked):
        ((field, scope),) = asked
        value = values.get(field)
        value = SimpleNamespace(ullVal=value[scope] if isinstance(value, list) else value)
        status = 0 if field in values else pynvml.NVML_ERROR_NOT_SUPPORTED
        return [SimpleNamespace(nvmlReturn=status, valueType=3, value=value)]

    return {"FieldValues": answer}


def fabric(newest_layout=3, **values):
    """A driver refuses a layout that is newer than it is."""

    def fill(reference):
        info = reference._obj
        if getattr(info, "version", 1 << 24) >> 24 > newest_layout:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
        for name, _ in info._fields_:
            if name in values:
                setattr(info, name, values[name])

    return {"GpuFabricInfo": fill, "GpuFabricInfoV": fill}


def install(monkeypatch, gpus):
    """`gpus` are dicts from the name after `nvmlDeviceGet` to its answer; a number is the error for its handle.

    None is a GPU that fell off the bus.
    """

    def getter(name):
        def get(gpu, *arguments):
            if name not in gpu:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return gpu[name](*arguments) if callable(gpu[name]) else gpu[name]

        return get

    def handle(index):
        if not isinstance(gpus[index], dict):
            raise pynvml.NVMLError(gpus[index] or pynvml.NVML_ERROR_GPU_IS_LOST)
        return gpus[index]

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, getter(name.removeprefix("nvmlDeviceGet")))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580.1")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(gpus))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def gpus_of(cuda):
    return [
        {"UUID": cuda.uuid(i), "PciInfo": pci(cuda.bus_id(i)), "Serial": f"S{i}", "Name": cuda.name(i)}
        | {"VbiosVersion": "96.00.74.00.01"}
        for i in range(cuda.count)
    ]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())


def add_pci_device(root, path, files):
    """`path` runs from the root complex down, as under /sys/devices."""
    folder = root / "sys/devices" / path
    write_files(folder, files)
    (root / "sys/bus/pci/devices").mkdir(parents=True, exist_ok=True)
    (root / "sys/bus/pci/devices" / folder.name).symlink_to(folder)
