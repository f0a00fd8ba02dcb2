"""How the model allots flow groups, and which of two overlapping rules wins."""

import errno

import pytest

import frames
from nicsimrig import Rig, ipv4, ports


@pytest.fixture
def rig(near, far):
    rig = Rig(near, far)
    yield rig
    rig.close()


def groups(rig):
    return [rule["group"] for rule in rig.sim.rules()]


def test_six_masks_share_groups_and_later_rules_are_alone(rig):
    probe = rig.probe()
    for mask in range(1, 8):
        assert probe.flow(ports(dst=(0, mask))) == probe.flow(ports(dst=(mask, mask))) == 0
    assert groups(rig) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7]


def test_tcp_and_udp_ports_are_different_masks(rig):
    probe = rig.probe()
    assert [probe.flow(ports(frames.TCP)), probe.flow(ports(frames.UDP))] == [0, 0]
    assert groups(rig) == [0, 1]


@pytest.mark.parametrize("last_wins", [0, 1])
def test_winner_goes_by_slot_and_not_by_age_or_narrowness(rig, last_wins):
    rig.sim.set(f"last-group-wins={last_wins}")
    narrow, broad = rig.probe(), rig.probe()
    assert [broad.flow(ipv4((1, 0xFF))), narrow.flow(ports()), broad.ask("unflow", 0),
            broad.flow(ipv4())] == [0] * 4
    assert groups(rig) == [1, 0]
    rig.send(frames.stream(1))
    assert [len(narrow.frames()), len(broad.frames())] == [last_wins, 1 - last_wins]


def test_a_card_with_few_groups_still_fills_those_that_it_has(rig):
    rig.sim.set("flow-groups=1")
    probe = rig.probe()
    assert [probe.flow(ports()), probe.flow(ipv4()), probe.flow(ports(dst=(1, 0xFFFF)))] == [
        0, errno.ENOSPC, 0]


def test_a_protocol_may_be_partly_masked_unless_the_firmware_refuses(rig):
    probe = rig.probe_rule(ipv4((1, 1)))
    rig.send(frames.stream(2) + frames.stream(3, protocol=frames.TCP))
    assert probe.frames() == frames.stream(2)
    rig.sim.set("no-protocol-masks")
    assert [probe.flow(ipv4((0, 1))), probe.flow(ipv4((6, 0xFF)))] == [errno.EINVAL, 0]
