"""Live counters of this machine's GPUs, read in a worker of their own so that a run is not disturbed."""

from gpuexplorer.core.traffic import Traffic
from gpuexplorer.engine.supervisor import Supervisor, child_environment
from gpuexplorer.engine.wire import CREATE
from gpuexplorer.engine.worker.spawning import spawn_worker
from gpuexplorer.machines.traffic import open_traffic_reader

_DEADLINE_S = 30.0


class TrafficMonitor:
    def __init__(self) -> None:
        self._worker = Supervisor(spawn_worker(child_environment()))
        try:
            self._worker.call(CREATE, open_traffic_reader, deadline_s=_DEADLINE_S)
        except BaseException:
            self.close()
            raise

    def read(self) -> tuple[Traffic, ...]:
        traffic: tuple[Traffic, ...] = self._worker.call("read", deadline_s=_DEADLINE_S)
        return traffic

    def close(self) -> None:
        self._worker.close()
