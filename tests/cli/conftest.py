import sys

import pytest

from gpuexplorer.cli.app import main


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpuexplorer", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return run
