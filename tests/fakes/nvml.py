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
    def answer(asked):
        ((field, _),) = asked
        value = SimpleNamespace(ullVal=values.get(field))
        return [
            SimpleNamespace(
                nvmlReturn=0 if field in values else pynvml.NVML_ERROR_NOT_SUPPORTED, valueType=3, value=value
            )
        ]

    return {"FieldValues": answer}


def install(monkeypatch, gpus):
    """`gpus` are dicts from the name after `nvmlDeviceGet` to its answer; None is a GPU that fell off the bus."""

    def getter(name):
        def get(gpu, *arguments):
            if name not in gpu:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return gpu[name](*arguments) if callable(gpu[name]) else gpu[name]

        return get

    def handle(index):
        if gpus[index] is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return gpus[index]

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, getter(name.removeprefix("nvmlDeviceGet")))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580.1")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(gpus))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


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
