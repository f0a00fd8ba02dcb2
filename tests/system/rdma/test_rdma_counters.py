"""The adapter's own counters beside a live report, against the model of the adapter."""

import json
import re
import signal
import struct
import subprocess

import pytest

import env
import net

PORT = "/sys/class/infiniband/mlx5_0/ports/1/hw_counters"


def set_counters(model, directory=PORT, **values):
    """The model runs no RDMA transport, so the test counts for it. Each file changes at once."""
    model.host.run("sh", "-ec", "\n".join(
        f"echo {value} >{directory}/.new; chmod 444 {directory}/.new; "
        f"mv {directory}/.new {directory}/{name}" for name, value in values.items()))


def start(rcap, host, *args, interface="ens1"):
    run = rcap.spawn("rdma", "-i", interface, *args, host=host, stdout=subprocess.PIPE, text=True)
    run.wait_for_text("listening on")
    return run


def stop(run, status=0):
    run.signal(signal.SIGINT)
    run.wait(status)
    return run.process.stdout.read()


def adapters(run):
    return json.loads(stop(run))["adapters"]


def test_counters_are_the_rise_over_the_capture(rcap, model):
    model.host.set("pfc=8", "rx-paused-us=5000000000", "tx-paused-us=7")
    set_counters(model, packet_seq_err=2**32 - 3, np_cnp_sent=2**40, out_of_sequence=9,
                 of_another_driver=1, lifespan=10)
    as_json, as_text = start(rcap, model.host, "--json"), start(rcap, model.host)
    model.host.set("rx-paused-us=5000001500")
    set_counters(model, packet_seq_err=4, np_cnp_sent=2**40 + 2**33, of_another_driver=3)

    [adapter] = adapters(as_json)
    assert adapter.pop("elapsed_us") > 0
    assert adapter == dict(
        interface="ens1", device="mlx5_0", port=1, link_bits_per_s=100 * 10**9, unread={},
        hw_counters=dict(packet_seq_err=7, np_cnp_sent=2**33, out_of_sequence=0, out_of_buffer=0,
                         of_another_driver=2),
        pause_times_us=dict(rx_prio3_pause_duration=1500, tx_prio3_pause_duration=0))
    heading, *rows = stop(as_text).split("\n\n")[-1].splitlines()
    assert re.search(r"on ens1 \(mlx5_0\) over .*: 3 of 7 did not change", heading)
    assert rows[0].split()[:5] == ["rx_prio3_pause_duration", "1.5", "ms", "was", "paused"]
    assert [" ".join(row.split()) for row in rows[1:]] == [
        "packet_seq_err 7 sequence NAKs received", f"np_cnp_sent {2**33} CNPs sent",
        "of_another_driver 2"]


@pytest.mark.parametrize("long, short, figure, words", [
    ("rx", "tx", "paused_us", "ens1 was paused on priority 3 for"),
    ("tx", "rx", "pausing_us", "ens1 paused its link partner on priority 3 for"),
])
def test_a_long_pause_is_a_finding_with_no_pause_frame(rcap, model, workdir, long, short, figure,
                                                       words):
    model.host.set("pfc=8")
    run = start(rcap, model.host, "--json", "--html", "page.html")
    model.host.set(f"{long}-paused-us=600000000", f"{short}-paused-us=1")
    [finding] = json.loads(stop(run))["findings"]
    assert (finding["kind"], finding["interface"]) == ("paused", "ens1")
    assert (finding["evidence"]["priority"], finding["evidence"][figure]) == (3, 600000000)
    assert finding["text"].startswith(words)
    page = (workdir / "page.html").read_text()
    assert words in page and f"{long}_prio3_pause_duration" in page


@pytest.mark.parametrize("args, paused_us", [([], 256), (["--link-speed", "25G"], 1024)])
def test_pause_frames_are_timed_at_the_interfaces_speed(rcap, model, args, paused_us):
    """50,000 quanta of 512 bit times."""
    run = start(rcap, model.host, "--json", "--watch", *args)
    model.send([bytes.fromhex("0180c2000001 020000000002 8808 0101 0008") +
                struct.pack("!8H26x", 0, 0, 0, 50000, 0, 0, 0, 0)])
    env.wait_until(lambda: json.loads(run.process.stdout.readline())["totals"]["pfc_frames"],
                   "the frame")
    assert json.loads(stop(run).splitlines()[-1])["totals"]["pfc"][3]["paused_us"] == paused_us


def test_what_cannot_be_told_is_null_with_its_reason(rcap, model):
    model.host.set("pfc=8")
    set_counters(model, was_reset=1000, wide_and_reset=2**32 + 5, garbled=1, removed=1)
    as_json, as_text = start(rcap, model.host, "--json"), start(rcap, model.host)
    model.host.set("pfc=0")
    set_counters(model, was_reset=2, wide_and_reset=6, garbled="N/A")
    model.host.run("rm", f"{PORT}/removed")

    [adapter] = adapters(as_json)
    fell, gone = "fell during the capture", "could no longer be read"
    assert adapter["unread"] == dict(was_reset=fell, wide_and_reset=fell, garbled=gone,
                                     removed=gone, rx_prio3_pause_duration=gone,
                                     tx_prio3_pause_duration=gone)
    assert adapter["hw_counters"] | adapter["pause_times_us"] == dict(
        dict.fromkeys(adapter["unread"]), out_of_buffer=0)
    assert re.search(rf"was_reset +\?  {fell}", stop(as_text))


@pytest.mark.slow
def test_a_counter_may_wrap_many_times(rcap, model):
    set_counters(model, rx_write_requests=0)
    run = start(rcap, model.host, "--json", "--watch")
    for total in 0xC0000000, 0x110000000, 0x1F0000000, 0x200000005:
        set_counters(model, rx_write_requests=total % 2**32)
        env.wait_until(lambda: json.loads(run.process.stdout.readline())["adapters"][0][
            "hw_counters"]["rx_write_requests"] == total, f"a rise of {total}")
    stop(run)


@pytest.mark.parametrize("switch, directory, port", [
    ("second-port", "/sys/class/infiniband/mlx5_0/ports/2/hw_counters", 2),
    ("switchdev", "/sys/class/infiniband/mlx5_0/hw_counters", None),
    ("stable-names", "/sys/class/infiniband/rocep3s0f0/ports/1/hw_counters", 1),
    ("vf", PORT, 1),
])
def test_the_counters_are_those_of_the_interfaces_port(rcap, model_with, switch, directory, port):
    model = model_with(switch, "pfc=8")
    set_counters(model, directory, packet_seq_err=1)
    run = start(rcap, model.host, "--json")
    set_counters(model, directory, packet_seq_err=6)
    [adapter] = adapters(run)
    assert (adapter["port"], adapter["hw_counters"]["packet_seq_err"]) == (port, 5)
    assert (adapter["pause_times_us"] is None) == (switch == "vf")
    assert ("virtual function" in str(adapter["unread"])) == (switch == "vf")


@pytest.mark.parametrize("names", [["bond0"], ["over0"], ["any"], ["over0", "-i", "ens1"]])
def test_an_adapter_is_found_once_under_other_interfaces(rcap, model, names):
    model.add_bond("bond0")
    model.near.ip("link", "add", "link", "bond0", "name", "over0", "up", "type", "macvlan")
    model.settle()
    run = start(rcap, model.host, "--json", *names[1:], interface=names[0])
    assert [(each["interface"], each["device"]) for each in adapters(run)] == [("ens1", "mlx5_0")]


def test_a_removed_adapter_still_gets_its_report(rcap, model):
    run = start(rcap, model.host, "--json")
    model.host.unplug()
    run.wait(1)
    assert json.load(run.process.stdout)["adapters"][0]["hw_counters"] == dict(out_of_buffer=None)


def test_an_interface_with_no_rdma_device_says_so(rcap, veth):
    as_json = start(rcap, veth.host, "--json", interface="near0")
    as_text = start(rcap, veth.host, interface="near0")
    [adapter] = adapters(as_json)
    assert adapter["device"] is adapter["hw_counters"] is adapter["pause_times_us"] is None
    assert adapter["unread"].keys() == {"hw_counters", "pause_times_us"}
    assert "No RDMA counters for near0: it has no RDMA device" in stop(as_text)


def test_a_namesake_in_another_namespace_gets_none_of_these_counters(rcap, model):
    other = net.Namespace()
    try:
        other.ip("link", "add", "ens1", "up", "type", "veth", "peer", "name", "other0")
        other.ip("link", "set", "other0", "up")
        [adapter] = adapters(start(rcap, model.host, "--json", "--netns", other.name))
    finally:
        other.close()
    assert adapter["hw_counters"] is None and "ip netns exec" in adapter["unread"]["hw_counters"]


def test_a_file_has_no_adapters(host, small_capture):
    command = env.built("rcap"), "rdma", "-r", small_capture
    assert json.loads(host.run(*command, "--json"))["adapters"] == []
    assert "counters" not in host.run(*command)
