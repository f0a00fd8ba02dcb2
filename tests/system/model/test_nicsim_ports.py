"""The model's ports in switchdev mode, judged by its own clients."""

import contextlib
import errno

import frames
from nicsim import switches
from nicsimrig import SNIFFER, Rig


def test_only_the_uplinks_rules_get_the_wire(near, far):
    options = ["--sibling", "ens0", *switches("switchdev", "lag", "vfs=3")]
    with contextlib.closing(Rig(near, far, options)) as rig:
        device = "/sys/class/infiniband/mlx5_bond_0"
        assert len(rig.sim.run("ls", f"{device}/ports").split()) == 9
        assert rig.sim.run("find", f"{device}/", "-name", "out_of_buffer").split() == [
            f"{device}/hw_counters/out_of_buffer"]
        for unused in 1, 4, 6, 9, 10:
            assert rig.probe(args=["-p", unused]).flow() == errno.EINVAL
        own_vf, uplink, peers_vf = (rig.probe_rule(args=["-p", port], priority=port)
                                    for port in (2, 5, 7))
        sniffer = rig.probe_rule(kind=SNIFFER, flags=0)
        sent = [frames.numbered(0)]
        rig.send(sent)
        assert [probe.frames() for probe in (own_vf, uplink, peers_vf, sniffer)] == [
            [], sent, [], sent]
