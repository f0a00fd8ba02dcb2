"""A card's own timestamps on the kernel path, and access to its PTP clock.

The model has the clock and the setting, but its frames reach a packet socket with the host's
stamps. tests/unit/capture/test_card_stamps.c converts the card's.
"""

import os
import pathlib
import signal
import sys
import time

import pytest

import env
import frames
import users
from daemons import Daemon

KERNEL = ["--backend", "kernel", "--queues", 2, "-B", 4096]
SECOND = 10**9
# tx_type and rx_filter, of linux/net_tstamp.h.
OFF, ALL, AS_FOR_PTP4L, ALL_AND_SENT = (0, 0), (0, 1), (1, 12), (1, 1)
NET_ADMIN = 1 << 12
HWSTAMP_CTL = """
import array, fcntl, socket, struct, sys
config = array.array("i", [0, *map(int, sys.argv[1:] or (0, 0))])
request = struct.pack("16sP16x", b"ens1", config.buffer_info()[0])
fcntl.ioctl(socket.socket(socket.AF_UNIX), 0x89b0 if sys.argv[1:] else 0x89b1, request)
print(*config[1:])
"""


def setting(model, *new):
    return tuple(map(int, model.host.run(sys.executable, "-Sc", HWSTAMP_CTL, *new).split()))


def as_user(workdir):
    workdir.chmod(0o777)
    return [*users.become(users.NOBODY), *users.WITH_NET_RAW]


@pytest.mark.parametrize("clock, lead_s, words", [
    ("adapter", 0, "converted to UTC"), ("adapter_unsynced", 37, "own time of day")])
def test_both_directions_are_on_the_chosen_scale(rcap, model_with, clock, lead_s, words):
    model = model_with("tai")
    sent = [frames.numbered(0), frames.numbered(1, outgoing=True)]
    capture = rcap.listen(model, *KERNEL, "-j", clock, "udp")
    began_ns = time.time_ns()
    model.send(sent[:1])
    model.send_out(sent[1:])
    result = capture.stop()
    assert result.frames == sent and words in result.stats["sources"][0]["clock"]
    for time_ns in result.files[0].times_ns:
        assert began_ns - SECOND // 20 < time_ns - lead_s * SECOND < time.time_ns()
    assert result.stderr.count("came without the adapter's timestamp") == 1


@pytest.mark.parametrize("before, during", [
    (OFF, ALL), (AS_FOR_PTP4L, ALL_AND_SENT), (ALL_AND_SENT, ALL_AND_SENT)], ids=str)
def test_setting_is_only_widened_and_then_put_back(rcap, model, before, during):
    setting(model, *before)
    capture = rcap.listen(model, *KERNEL, "-j", "adapter", "-z", "true", "udp")
    assert setting(model) == during
    capture.stop()
    assert setting(model) == before


def test_setting_is_put_back_after_a_kill(rcap, model):
    capture = rcap.listen(model, *KERNEL, "-j", "adapter", "udp")
    assert setting(model) == ALL
    users.assert_holds_little(capture)
    keeper, = pathlib.Path(f"/proc/{capture.pid}/task/{capture.pid}/children").read_text().split()
    assert f"CapPrm:\t{NET_ADMIN:016x}" in pathlib.Path(f"/proc/{keeper}/status").read_text()
    os.kill(int(keeper), signal.SIGTERM)
    capture.signal(signal.SIGKILL)
    env.wait_until(lambda: setting(model) == OFF, "the setting to be put back")


def test_setting_that_ptp4l_has_made_meanwhile_stays(rcap, model):
    capture = rcap.listen(model, *KERNEL, "-j", "adapter", "udp")
    setting(model, *AS_FOR_PTP4L)
    capture.stop()
    assert setting(model) == AS_FOR_PTP4L


@pytest.mark.parametrize("args", [KERNEL, ["-j", "adapter"]], ids=["kernel", "mlx5"])
def test_setting_is_left_alone_where_it_is_not_needed(rcap, model, args):
    capture = rcap.listen(model, *args, "udp")
    assert setting(model) == OFF
    capture.stop()


@pytest.mark.parametrize("switch, stamps_all", [
    ("tai", True), ("stamps-only-ptp", False), ("no-phc", False)])
def test_only_a_card_that_stamps_every_frame_offers_its_clock(rcap, model_with, switch, stamps_all):
    model = model_with(switch)
    model.host.unplug(rdma_only=True)  # which leaves a card like any other
    listed = model.host.run(env.built("rcap"), "-J", "-i", "ens1")
    assert ("adapter_unsynced" in listed) == stamps_all
    result = rcap.listen(model, *KERNEL, "-j", "adapter", "udp").stop()
    assert ("not supported by that device; using host time" in result.stderr) != stamps_all
    assert ("adapter's" in result.stats["sources"][0]["clock"]) == stamps_all


def test_ordinary_user_is_told_what_is_missing(rcap, model, workdir):
    def refusal():
        return rcap.spawn("-i", "ens1", *KERNEL, "-j", "adapter", "udp", host=model.host,
                          prefix=as_user(workdir)).wait(1)

    assert "cannot open /dev/ptp0: Permission denied" in refusal()
    model.host.run("chmod", "a+r", "/dev/ptp0")  # the model's own
    assert "needs CAP_NET_ADMIN" in refusal()
    setting(model, *ALL)
    result = rcap.listen(model, *KERNEL, "-j", "adapter", "udp", prefix=as_user(workdir)).stop()
    assert "converted to UTC" in result.stats["sources"][0]["clock"]


def test_hidden_register_and_closed_ptp_clock_are_explained(rcap, model_with, workdir):
    model = model_with("no-clock-register")
    result = rcap.listen(model, "--queues", 1, "-B", 1024, "udp", prefix=as_user(workdir)).stop()
    assert "as rcap gets them: cannot open /dev/ptp0: Permission denied" in result.stderr


def test_rules_file_switches_it_on_again_for_an_interface_that_returns(rcap, model):
    run = Daemon(rcap, model, "capture main: udp", settings="backend kernel clock adapter")
    assert "converted to UTC" in run.live_stats()["sources"][0]["clock"]
    model.host.unplug()
    model.host.plug()
    model.near.ip("link", "set", "ens1", "up")
    env.wait_until(lambda: setting(model) == ALL, "the setting on the new interface")
    run.stop()
    assert setting(model) == OFF


def test_recording_goes_on_if_they_cannot_be_switched_on_again(rcap, model):
    setting(model, *ALL)
    run = Daemon(rcap, model, "capture main: udp", settings="backend kernel clock adapter",
                 prefix=["setpriv", "--bounding-set", "-net_admin"])
    model.host.unplug()
    model.host.plug()
    model.near.ip("link", "set", "ens1", "up")
    run.run.wait_for_text("needs CAP_NET_ADMIN; using host time")
    model.send(frames.stream(3))
    run.stop()
    assert run.stats["matched"] == 3


def test_rules_file_warns_of_a_card_without_stamps(rcap, veth):
    run = Daemon(rcap, veth, "capture main: udp", settings="clock adapter")
    run.stop()
    assert "not supported by that device; using host time" in run.run.stderr
    assert run.stats["sources"][0]["clock"] == "the host's, UTC"


def test_hosts_clock_in_a_rules_file_selects_the_kernel_path(rcap, model):
    run = Daemon(rcap, model, "capture main: udp", settings="clock host", wait=False)
    run.run.wait_for_text("listening on")
    run.stop()
    assert run.stats["sources"][0]["backend"] == "kernel"


@pytest.mark.parametrize("settings, rules, words", [
    ("clock host tap sniff", "", "stamps packets in the adapter"),
    ("clock adapter_unsynced", "interface lo", "cannot be put in order by ens1's own clock")])
def test_clock_that_cannot_be_had_is_refused(rcap, model, settings, rules, words):
    run = Daemon(rcap, model, f"{rules}\ncapture main: udp", settings=settings, wait=False)
    assert words in run.run.wait(status=1)
