"""Every kind of pktblast stream arrives intact, and pcapcheck notices each kind of damage."""
import contextlib
import subprocess

import pytest

import env
import net

HEADER_BYTES, RECORD_BYTES = 24, 16 + 64


def record(count, stream, sender_options=()):
    """The stream as tcpdump writes it."""
    env.need_tools("tcpdump")
    with contextlib.closing(net.Namespace()) as near, contextlib.closing(net.Namespace()) as far:
        link = net.Link(near, far)
        tcpdump = near.spawn("tcpdump", "-i", link.interface, "-B", 32768, "-s", 9018, "-c", count,
                             "--immediate-mode", "-w", "-",
                             stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert any(b"listening on" in line for line in tcpdump.stderr)
        sent = far.run(env.built("tests/tools/pktblast"), "-i", link.far_interface, "-n", count,
                       *stream, *sender_options)
        assert sent.startswith(f"sent={count} ")
        return tcpdump.communicate(timeout=env.PATIENCE_S)[0]


def check(capture, count, stream=()):
    """pcapcheck's status, and the counts that are not zero."""
    result = subprocess.run([env.built("tests/tools/pcapcheck"), "-n", str(count), *stream, "-"],
                            input=capture, stdout=subprocess.PIPE)
    pairs = (pair.split("=") for pair in result.stdout.decode().split())
    return result.returncode, {name: int(value) for name, value in pairs if value != "0"}


@pytest.mark.parametrize("stream, sender_options", [
    ("-s 64", ""),
    ("-s 1514 -t -f 7", "-m packet -r 50000"),
    ("-s 9018 -f 3", ""),
    ("-s imix -f 300 -p 443", "-m spread"),
])
def test_stream_arrives_intact(stream, sender_options):
    capture = record(1001, stream.split(), sender_options.split())
    assert check(capture, 1001, stream.split()) == (0, {"received": 1001})


@pytest.fixture(scope="module")
def good():
    return record(3, [])


def reordered(capture, *order):
    records = (capture[HEADER_BYTES + n * RECORD_BYTES:][:RECORD_BYTES] for n in order)
    return capture[:HEADER_BYTES] + b"".join(records)


@pytest.mark.parametrize("damage, counts", [
    (lambda good: reordered(good, 0, 2), {"received": 2, "missing": 1}),
    (lambda good: reordered(good, 0, 1, 1, 2), {"received": 4, "duplicated": 1}),
    (lambda good: reordered(good, 0, 2, 1), {"received": 3, "out_of_order": 1}),
    (lambda good: good[:-1] + bytes([good[-1] ^ 1]), {"received": 3, "missing": 1, "corrupted": 1}),
    (lambda good: good + good[-RECORD_BYTES:-64] + bytes(64), {"received": 4, "foreign": 1}),
    (lambda good: good + b"torn", {"received": 3, "broken_files": 1}),
], ids=["missing", "duplicated", "out of order", "corrupted", "foreign", "torn"])
def test_damage_is_noticed(good, damage, counts):
    assert check(damage(good), 3) == (1, counts)
