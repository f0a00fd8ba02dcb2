"""Real VLAN devices and bonds, over veth pairs and over the model adapter."""

import contextlib
import signal

import pytest

import env
import wiring

CONTROL = "/run/nicsim"


def backend(result):
    return result.stats["sources"][0]["backend"]


@contextlib.contextmanager
def model(guest, *options):
    """Makes ens1, cabled to far0, and gives the prefix of a command that is to see it."""
    nicsim = env.built("nicsim")
    wiring.add_cable(guest, "wire0")
    process = guest.spawn(nicsim, "--netdev", "ens1", "--wire", "wire0", "--control", CONTROL,
                          *options, "--", "sh", "-c", "echo started; exec sleep 600")
    guest.wait_until(lambda: "started" in process.output or process.poll() is not None, "nicsim")
    guest.run("ip", "link", "set", "ens1", "up")
    yield [nicsim, "--join", CONTROL, "--"]
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    assert "violation" not in process.output


@pytest.fixture(params=["kernel", "mlx5"])
def trunk(request, guest):
    """The interface, its back end, and rcap's prefix. It carries VLANs 5 and 6, and no tag."""
    with contextlib.ExitStack() as stack:
        if request.param == "mlx5":
            name, prefix = "ens1", stack.enter_context(model(guest))
        else:
            name, prefix = "near0", []
            wiring.add_cable(guest)
        wiring.add_addresses(guest, name, "far0")
        wiring.add_vlan(guest, name, 5, "198.51.100")
        wiring.add_vlan(guest, name, 6, "203.0.113")
        yield name, request.param, prefix


def test_vlan_device_shows_its_own_frames_and_the_trunk_shows_tags(rcap, guest, trunk):
    name, expected_backend, prefix = trunk
    on_vlan, on_trunk, by_tag = captures = [
        wiring.listen(rcap, interface, "-B", 8192, "--queues", 1, expression, prefix=prefix)
        for interface, expression in ((f"{name}.5", "icmp"), (name, "icmp"),
                                      (name, "vlan 6 and icmp"))]
    wiring.ping(guest, 2)
    wiring.ping(guest, 3, "198.51.100.2")
    wiring.ping(guest, 4, "203.0.113.2")

    assert [backend(capture.stop()) for capture in captures] == [expected_backend] * 3
    assert wiring.pings_in(on_vlan.path) == wiring.echoes(3)
    assert wiring.pings_in(on_trunk.path) == (
        wiring.echoes(2) + wiring.echoes(3, 5) + wiring.echoes(4, 6))
    assert wiring.pings_in(by_tag.path) == wiring.echoes(4, 6)


@pytest.mark.parametrize("trunk", ["mlx5"], indirect=True)
def test_sniff_and_take_keep_to_the_vlan(rcap, guest, trunk):
    name, _, prefix = trunk
    sniff, take = (wiring.listen(rcap, f"{name}.5", "--tap", tap, "-B", 8192, "--queues", 1, "icmp",
                                 prefix=prefix) for tap in ("sniff", "take"))
    wiring.ping(guest, 2, "203.0.113.2")
    starved = guest.spawn(*wiring.IN_FAR, "ping", "-c", 1, "-W", 60, "198.51.100.1")
    take.wait_for_packets(1)
    # A reply to the one that was taken would have come before these.
    wiring.ping(guest, 2)
    assert starved.poll() is None

    for capture, tap in (take, "take"), (sniff, "sniff"):
        assert capture.stop().stats["sources"][0]["tap"] == tap
        assert wiring.pings_in(capture.path) == {(wiring.ECHO_REQUEST, "1", ""): 1}


def ping_across_failover(guest, failing):
    """Three pings through the first member, and four through near1."""
    wiring.ping(guest, 3)
    guest.run("ip", "link", "set", failing, "down")
    wiring.wait_for_active(guest, "near1")
    wiring.wait_for_path(guest)
    wiring.ping(guest, 4)


def test_capture_on_a_bond_follows_a_failover(rcap, guest):
    wiring.add_cable(guest)
    wiring.add_cable(guest, "near1", "far1")
    wiring.add_bond(guest, "near0", "near1")
    on_bond, on_backup = (wiring.listen(rcap, name, wiring.PINGS) for name in ("bond0", "near1"))
    ping_across_failover(guest, "near0")
    assert not wiring.notices(on_bond.stop().stderr)
    on_backup.stop()
    assert wiring.pings_in(on_bond.path) == wiring.echoes(3) + wiring.echoes(4)
    assert wiring.pings_in(on_backup.path) == wiring.echoes(4)


def test_bond_without_hardware_lag_takes_the_kernel_path(rcap, guest):
    with model(guest) as prefix:
        wiring.add_cable(guest, "near1", "far1")
        wiring.add_bond(guest, "ens1", "near1")
        on_bond, on_member = (wiring.listen(rcap, name, "-B", 8192, wiring.PINGS, prefix=prefix)
                              for name in ("bond0", "ens1"))
        ping_across_failover(guest, "ens1")
        result = on_bond.stop()
        assert (backend(result), backend(on_member.stop())) == ("kernel", "mlx5")

    [line] = wiring.notices(result.stderr)
    assert "kernel path" in line and "bond without hardware LAG" in line
    assert wiring.pings_in(on_bond.path) == wiring.echoes(3) + wiring.echoes(4)
    assert wiring.pings_in(on_member.path) == wiring.echoes(3)


def test_bond_with_hardware_lag_uses_the_adapter(rcap, guest):
    with model(guest, "--set", "lag") as prefix:
        wiring.add_bond(guest, "ens1")
        capture = wiring.listen(rcap, "bond0", "-B", 8192, wiring.PINGS, prefix=prefix)
        wiring.ping(guest, 3)
        assert backend(capture.stop()) == "mlx5"
    assert wiring.pings_in(capture.path) == wiring.echoes(3)
