"""A card in switchdev mode, whose RDMA device has a port for each vport."""

from collections import Counter

import pytest

import frames
import peers

SMALL = ["--queues", 1, "-B", 4096]


def record(rcap, model, *args):
    sent = frames.stream(5)
    capture = rcap.listen(model, "--backend", "auto", *SMALL, *args, "udp")
    model.send(sent)
    result = capture.stop()
    assert result.frames == sent
    return result


def test_iperf3_is_recorded_on_the_uplink(rcap, model_with, workdir):
    model = model_with("switchdev")
    peers.prepare_for_iperf3(model)
    tcpdump = peers.Tcpdump(model.far, model.far_interface, "tcp port 5201", workdir)
    capture = rcap.capture(model.host, "-i", "ens1", "tcp port 5201")
    capture.wait_for_text("listening on")
    peers.iperf3(model, "--bytes", "1M", "--length", "32K")
    expected = tcpdump.stop_after(*peers.send_last_frames(model))
    result = capture.stop()

    source, = result.stats["sources"]
    assert (source["backend"], source["tap"], source["rdma_port"]) == ("mlx5", "mirror", 10)
    assert peers.as_on_a_wire(result.frames) == peers.as_on_a_wire(expected)
    senders = Counter(frame[6:12] for frame in result.frames)
    assert senders[frames.mac(frames.FAR_MAC)] > 100 and senders[frames.mac(frames.NEAR_MAC)] > 10


@pytest.mark.parametrize("switch, port", [("vfs=0", 2), ("vfs=253", 255), ("bluefield", 10)])
def test_rules_go_to_the_uplinks_port(rcap, model_with, switch, port):
    source, = record(rcap, model_with("switchdev", switch)).stats["sources"]
    assert (source["tap"], source["rdma_port"]) == ("mirror", port)


@pytest.mark.parametrize("switch, reason", [
    ("vfs=254", "the uplink is port 256 of mlx5_0"), ("vfs=256", "the uplink is port 258"),
    ("no-vport-query", "does not say which port is its uplink")])
def test_uplink_out_of_reach_gets_the_kernel_path(rcap, model_with, switch, reason):
    result = record(rcap, model_with("switchdev", switch))
    assert result.stats["sources"][0]["backend"] == "kernel" and reason in result.stderr


@pytest.mark.parametrize("switches", [[], ["stable-names"], ["vfs=200"]], ids=str)
def test_uplink_of_a_bond_is_not_the_last_port(rcap, model_with, switches):
    model = model_with("switchdev", "lag", *switches, options=["--sibling", "ens0"])
    model.add_bond("bond0", "ens0")
    model.interface = "bond0"
    source, = record(rcap, model).stats["sources"]
    assert (source["tap"], source["rdma_port"]) == ("mirror", 202 if "vfs=200" in switches else 10)


@pytest.mark.parametrize("mode", [[], ["switchdev"]], ids=str)
@pytest.mark.parametrize("member", ["ens0", "ens1"])
def test_member_of_a_bond_gets_only_its_own_frames(rcap, model_with, mode, member):
    model = model_with("lag", "stable-names", *mode, options=["--sibling", "ens0"])
    sent = frames.stream(5)
    model.add_bond("bond0", "ens0")
    model.near.ip("link", "set", "ens0", "up")
    capture = rcap.capture(model.host, "-i", member, "-Q", "in", "udp")
    capture.wait_for_text("listening on")
    model.send(sent)
    result = capture.stop()
    assert result.stats["sources"][0]["backend"] == "kernel"
    assert result.frames == (sent if member == "ens1" else [])


def test_drops_are_read_from_the_devices_own_counters(rcap, model_with):
    model = model_with("switchdev")
    capture = rcap.listen(model, *SMALL, "udp")
    model.host.ask("out-of-buffer", 7)
    assert capture.stop().stats["sources"][0]["out_of_buffer"] == 7


def test_name_of_the_device_means_its_uplink(rcap, model_with):
    model = model_with("switchdev")
    model.interface = "mlx5_0"
    assert record(rcap, model).stats["sources"][0]["rdma_port"] == 10


def test_two_ports_outside_switchdev_mode_need_no_answer(rcap, model_with):
    source, = record(rcap, model_with("second-port", "no-vport-query")).stats["sources"]
    assert source["rdma_port"] == 2
