"""The layout of --help, and the examples that end it."""

from typing import Any

from typer.core import TyperArgument, TyperCommand

EXAMPLES = {
    "": ("check", "run -t host_to_device_memcpy_ce", "topo --machine dgx-h100", "lab"),
    "lab": ("lab", "lab --folder course --no-browser --port 8890"),
    "topo": ("topo", "topo --machine dgx-h100 --json", "topo topo.txt"),
    "list": ("list",),
    "run": (
        "run -o run.json",
        "run -p device_to_device --gpus 0-3",
        "run -t 'gpu0>gpu1' --size 64MiB",
        "run --ranks 8",
    ),
    "import": ("import nvbandwidth.txt topo.txt -o run.json", "import run.json --format csv"),
    "check": (
        "check",
        "check --gpus 0-3 --baseline good.json",
        "check nvbandwidth.txt --expect dgx-h100 --json",
        "check --machine dgx-h100 --fault pcie-width:gpu2:4",
        "check --format line --time-limit 90s -o gpu.prom",
        "check --ranks 72 --launcher srun",
    ),
    "diff": ("diff before.json after.json", "diff nodes/*.json --strict"),
    "fleet": ("fleet runs/", "fleet runs/ --network 8x400 -o fleet.html", "fleet nodes/ --expect dgx-h100 --json"),
    "pick": ("pick 4", "pick 2 run.json --json", "pick 2 --groups 4"),
    "advise": (
        "advise --size 4MiB",
        "advise --machine dgx1-v100 --gpus 0,5 --among mpi",
        "advise run.json --pattern all-reduce --ranks 128 --nic-gbit 400",
    ),
    "report": ("report run.json -o run.html", "report run.json --redact -o issue.md"),
    "collect": ("collect -o node.tar.gz", "collect --redact -o node.tar.gz"),
    "recipe": ("recipe sweep", "recipe epilog"),
    "selftest": ("selftest", "selftest --nvbandwidth ./nvbandwidth"),
}


class Command(TyperCommand):
    """Shows each argument as its metavar alone. Typer adds brackets and Python types, which vary with its version."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if isinstance(each, TyperArgument))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [(each.metavar, each.help) for each in self.params if isinstance(each, TyperArgument)]
        options = [each.get_help_record(ctx) for each in self.get_params(ctx) if not isinstance(each, TyperArgument)]
        for title, rows in (("Arguments", arguments), ("Options", [row for row in options if row])):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def epilog(command: str) -> str:
    """`\\b` keeps the lines from being joined."""
    return "\n".join(["\b", "Examples:", *(f"  gpuexplorer {example}" for example in EXAMPLES[command])])
