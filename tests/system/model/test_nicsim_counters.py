"""The model's port counters, judged by ethtool, and its functions that have no physfn."""

import pytest

import env
import frames

pytestmark = pytest.mark.slow

PORT_COUNTERS = ("rx_crc_errors_phy", "rx_discards_phy", "rx_oversize_pkts_phy")


def statistics(model):
    env.need_tools("ethtool")
    lines = model.host.run("ethtool", "-S", model.interface).splitlines()[1:]
    return {name.strip(): int(value) for name, value in (line.split(":") for line in lines)}


def refuse_some(model):
    model.near.ip("link", "set", model.interface, "mtu", 1500)
    for cause, count in ("crc", 2), ("discards", 3), ("host-full", 5):
        model.host.lose(cause, count)
    model.send(frames.stream(12) + [frames.numbered(0, 1519)] * 4)
    model.settle()


def test_each_refused_frame_is_in_the_counter_of_its_cause(model):
    refuse_some(model)
    model.send(frames.stream(6, dport=4791))
    model.host.transmit(frames.stream(7, dport=4791))
    counters = statistics(model)
    assert [counters[name] for name in PORT_COUNTERS] == [2, 3, 4]
    assert (counters["rx_out_of_buffer"], counters["rx_packets"]) == (5, 2)
    assert [counters[f"{way}_vport_rdma_unicast_packets"] for way in ("rx", "tx")] == [6, 7]
    assert model.host.state()["out_of_buffer"] == 0
    assert "driver: tun" in model.host.run("ethtool", "-i", model.interface)


@pytest.mark.parametrize("switches, sign, value", [
    (["vf", "no-physfn"], "device", "0x1018"),
    (["sf"], "../device", "0x1017"),
])
def test_function_with_no_physfn_reads_0_for_the_ports_losses(model_with, switches, sign, value):
    model = model_with(*switches)
    device = f"/sys/class/net/{model.interface}/device"
    files = model.host.run("ls", f"{device}/").split()
    assert "physfn" not in files and ("sfnum" in files) == ("sf" in switches)
    assert model.host.run("cat", f"{device}/{sign}").strip() == value
    refuse_some(model)
    counters = statistics(model)
    assert [counters[name] for name in PORT_COUNTERS] == [0, 0, 0]
    assert model.host.port()["oversize"] == 4 and counters["rx_out_of_buffer"] == 5
