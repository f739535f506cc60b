"""A judged fleet made up whole, for the views: larger, or odder, than files could quickly give."""

import random

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis import Severity
from gpuexplorer.analysis.fleet.codes import fleet_finding
from gpuexplorer.analysis.fleet.results import Fleet, FleetFigure, FleetNode, FleetTest, NodePair
from gpuexplorer.core.measurement import Origin
from tools.fleets import H100, HEALTHY_GBPS

TEST = "sendrecv, 8 GPUs a node"


def made_up_fleet(names, pairs):
    """The third node is slow with every partner, and the last pair failed."""
    chance, slow = random.Random(0), names[2]

    def figure(verdict, share, file=""):
        share = share and share * chance.lognormvariate(0, 0.02)
        return (FleetFigure(TEST, verdict, share and share * HEALTHY_GBPS, share, "It hung." * (not share), file),)

    def pair(nodes):
        verdict, share = ("fail", None) if nodes is pairs[-1] else ("fail", 0.3) if slow in nodes else ("pass", 1)
        return NodePair(nodes, verdict, figure(verdict, share, f"logs/{'_'.join(nodes)}.log"))

    def node(name):
        verdict, share, found = ("fail", 0.3, (blame,)) if name == slow else ("pass", 1, ())
        reason, state = blame.title * bool(found), {"driver": "570.86.15"}
        return FleetNode(
            name, verdict, reason, f"8 x {H100}", found, (), figure(verdict, share), state, (f"{name}.json",)
        )

    blame = fleet_finding("node-slow", Severity.FAIL, [slow], f"{slow} is slow with every partner", ["It is made up."])
    cause = replace(blame, pairs=tuple(each for each in pairs if slow in each), tests=(TEST,))
    test = FleetTest(TEST, 2, (Origin.MODELLED,), HEALTHY_GBPS, HEALTHY_GBPS)
    return Fleet((cause,), tuple(map(node, names)), tuple(map(pair, pairs)), (), (test,), (), (), test.origins)
