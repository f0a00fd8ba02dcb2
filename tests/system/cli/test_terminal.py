"""What a person sees, on the screen of a real terminal emulator."""

import os
import re

import pytest

import env
import frames
import pcapfile
from terminals import PROMPT


def test_help_fits_the_screen_and_starts_with_examples(terminal, host):
    terminal.type("rcap", "--help")
    text = host.run(env.built("rcap"), "--help").splitlines()
    assert terminal.wait_for_exit() == [f"{PROMPT} rcap --help", *text, PROMPT]
    assert text[0].startswith("rcap -i ")


def test_live_line_is_redrawn_in_place_and_gives_way_to_the_summary(terminal, veth):
    terminal.type(*veth.host.wrap(["rcap", "-i", veth.interface, "-w", "out.pcap"]))
    height = len(terminal.wait_for(r"0:\d\d  0 packets"))
    veth.send(frames.stream(100, 984))
    screen = terminal.wait_for(r"100 packets  100 kB  0 pkt/s  0 bit/s  0 lost$")
    assert len(screen) == height
    terminal.tmux("send-keys", "C-c")
    assert terminal.wait_for_exit()[height - 1:] == [
        "100 packets captured", "100 packets received by filter", "0 packets dropped by kernel",
        PROMPT]


def test_listing_has_no_live_line(terminal, veth):
    terminal.type(*veth.host.wrap(["rcap", "-i", veth.interface, "--duration", "1m"]))
    terminal.wait_for("listening on")
    veth.send(frames.stream(1))
    terminal.wait_for(r"\n[\d:.]+ IP 192.0.2.2.40000 > 192.0.2.1.5201: UDP, length 18$")


@pytest.mark.parametrize("terminal, shown", [
    (80, r"\[#+ +\] +\d+%  [\d.]+ MB read  .*B/s  .*matched"), (30, r"\[#+ +\] +\d*")],
    indirect=["terminal"], ids=["wide", "narrow"])
def test_progress_bar_keeps_to_one_line_and_is_erased(terminal, workdir, shown):
    # Larger than rcap's buffers, so that it stands still until the FIFO is read.
    size = pcapfile.write(workdir / "in", [bytes(60000)] * 800).stat().st_size
    os.mkfifo(workdir / "out")
    terminal.type("rcap", "-r", "in", "-w", "out")
    with open(workdir / "out", "rb") as fifo:
        before = terminal.wait_for(f"\n{shown}$")
        assert len(fifo.read()) == size
    assert terminal.wait_for_exit() == before[:-1] + [PROMPT]
    assert before[-2].endswith("262144")


@pytest.mark.parametrize("args", [["-r", "-"], ["-r", "small.pcap", "-w", "-"]])
def test_terminal_is_no_place_for_a_binary_capture(terminal, small_capture, args):
    terminal.type("rcap", *args)
    assert re.match("rcap: will not .* a terminal", terminal.wait_for_exit()[1])
