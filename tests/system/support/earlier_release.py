"""The packets and rules of the recording that 0.1.0 made, for its maker and its test."""

import shutil

import env
import frames

RELEASE = env.ROOT / "tests/system/files/release-0.1.0"
OUTPUTS = ["plain", "ng", "packed", "both"]
INDEXED = OUTPUTS[:3]
PER_FILE, NEEDLE = 200, "udp port 53"


def packets(first):
    """One file's worth, of which one packet is for the needle. They compress well."""
    return [frames.ip_frame(4, frames.UDP, frames.transport(
        frames.UDP, 40000, 53 if number % PER_FILE == 100 else frames.PORT,
        frames.payload(number) + b"." * 600)) for number in range(first, first + PER_FILE)]


CLOSED, KILLED, LATER = (packets(i * PER_FILE) for i in range(3))


def start(rcap, link):
    shutil.copy(RELEASE / "rcap.rules", rcap.directory)
    run = rcap.spawn("run", "rcap.rules", "--control", "control", host=link.host)
    run.wait_for_text("listening on ")
    return run
