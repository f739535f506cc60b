"""Which node, or which pair of nodes, each part of a file is about."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from gpuexplorer.analysis.fleet.inputs import FleetInput
from gpuexplorer.analysis.fleet.summaries import FileSummary, NodeSummary
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.formats.runs import short_host

Summarised = tuple[FleetInput, FileSummary]

_WORD = re.compile(r"[^\W_]+")
_DIGITS_AS_ZERO = str.maketrans("123456789", "0" * 9)
_MOST_WORDS = 12  # of a host's name
_TWO_ALIKE = re.compile(r"(?<![^\W_])([A-Za-z][A-Za-z0-9-]{0,40}?)([0-9]+)(?:[-_.]{1,2}|[-_](?:to|vs)[-_])\1([0-9]+)")
_NO_NAMES = ("localhost", "host1")  # the second is what redaction calls every host


class Names:
    def __init__(self, files: Sequence[Summarised]) -> None:
        claims = Counter(
            node.place[0]
            for given, file in files
            for node in file.nodes
            if node.is_alone and (isinstance(given.source, Snapshot) or node.place[0] not in given.name)
        )
        self._placeholders = {host for host in claims if host.partition(".")[0] in _NO_NAMES and claims[host] > 1}
        hosts = {node.place[0] for _, file in files for node in file.nodes if self._has_host(node)}
        # nccl-tests and syslog drop the domain. It is kept only where it tells two hosts apart.
        domains = Counter(short_host(host) for host in hosts if host != short_host(host))
        self._hosts = {host: host if domains[short_host(host)] > 1 else short_host(host) for host in hosts}
        self._hosts |= {name: name for name in self._hosts.values()}
        self._shapes = {host.translate(_DIGITS_AS_ZERO) for host in self._hosts if host[0].isalpha()}
        self._folders = self._node_folders(files)

    def of_host(self, host: str) -> str:
        return self._hosts.get(host, host)

    def of_node(self, given: FleetInput, node: NodeSummary) -> str:
        if self._has_host(node):
            return self._hosts[node.place[0]]
        if part := node.place[1]:
            name = FleetInput(part, part).stem
            return self.lone_host(part) or f"{given.stem}/{name}"
        return self.lone_host(given.name) or self._folders.get(_folder(given)) or given.stem

    def lone_host(self, path: str) -> str | None:
        """The one known host that a file's name has, or else that its folders' names have."""
        found = (self._hosts_in(text, alike=False) for text in (PurePath(path).name, path))
        return next((hosts[0] for hosts in found if len(hosts) == 1), None)

    def job_hosts(self, given: FleetInput) -> tuple[str, ...]:
        """The hosts in a file's name, if it has several. One that is down is known only by looking like the others."""
        for text in (PurePath(given.name).name, given.name):
            if len(hosts := self._hosts_in(text, alike=True)) > 1:
                return hosts
        if not self._hosts and (two := _TWO_ALIKE.search(given.name)) and two[2] != two[3]:
            return two[1] + two[2], two[1] + two[3]
        return ()

    def _has_host(self, node: NodeSummary) -> bool:
        return bool(node.place[0]) and not (node.is_alone and node.place[0] in self._placeholders)

    def _hosts_in(self, text: str, *, alike: bool) -> tuple[str, ...]:
        words, found, resume = list(_WORD.finditer(text)), [], 0
        for at, first in enumerate(words):
            spans = (text[first.start() : last.end()] for last in reversed(words[at : at + _MOST_WORDS]))
            hosts = (
                each
                for each in spans
                if each in self._hosts or (alike and each.translate(_DIGITS_AS_ZERO) in self._shapes)
            )
            if first.start() >= resume and (host := next(hosts, None)):
                found.append(self.of_host(host))
                resume = first.start() + len(host)
        return tuple(dict.fromkeys(found))

    def _node_folders(self, files: Sequence[Summarised]) -> dict[str, str]:
        """Folders that each hold one node: different tools' output, under names that recur in other folders."""
        uses = Counter(PurePath(given.name).name for given, _ in files)
        named = {}
        for folder, own in group_values((_folder(each[0]), each) for each in files).items():
            nodes = [node for _, file in own for node in file.nodes]
            hosts = {self._hosts[node.place[0]] for node in nodes if self._has_host(node)}
            tools = Counter(tool for node in nodes if not self._has_host(node) for tool in node.tools)
            recurs = any(uses[PurePath(given.name).name] > 1 for given, _ in own)
            if folder and recurs and len(hosts) < 2 and max(tools.values(), default=0) < 2:
                named[folder] = hosts.pop() if hosts else folder
        return named


def _folder(given: FleetInput) -> str:
    return given.name.rpartition("/")[0]
