"""The packets and rules of the recording that 0.1.0 made, for its maker and its test."""

import shutil
import struct
import zlib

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


def index_as_version_1(index):
    """The same index as release 0.1.0 wrote it, with fewer rows."""
    def pages(blocks, rows):
        return -(-(rows * -(-blocks // 8) + 32 * -(-blocks // 64) + 12 * blocks) // 512)

    old, at, checksum = index[:8] + struct.pack("<II", 1, 0), 16, 0
    rows = 1029
    while at < len(index):
        part = index[at:at + 104]
        (checksum, kind), blocks = struct.unpack_from("<II", part), part[96] | part[97] << 8
        old, at = old + part, at + 104
        if kind == 1:
            body = b"".join(index[at + 516 * i:][:512] for i in range(pages(blocks, 1032)))
            at += 516 * pages(blocks, 1032)
            row = -(-blocks // 8)
            body = body[:rows * row] + body[1032 * row:] + bytes(512)
            for i in range(pages(blocks, rows)):
                page = body[512 * i:][:512]
                old += page + struct.pack("<I", zlib.crc32(page, (checksum + i) % 2**32))
    return old
