"""A hole in an unfinished file costs the packets that it touches, and no byte is thrown away."""

import os
import random
import shutil
import signal
import subprocess

import pytest

import archives
import env
import frames
import mounts
import pcapfile
import series
import wireshark
from archives import Recorder

PAGE, FRAME_STEP = 4096, 131075
FORMATS = {"pcap": "", "pcapng": "format pcapng", "zst": "compress zstd",
           "ngzst": "format pcapng compress zstd index"}
SENT = frames.stream(1500, 1000)
GARBAGE = random.Random(1).randbytes(PAGE)
HOLES = {"header": [(0, bytes(PAGE))],
         "zeros": [(2 * PAGE, bytes(PAGE))],
         "several": [(0, bytes(2 * PAGE)), (5 * PAGE, bytes(PAGE)), (700_001, bytes(9000))],
         "garbage": [(200 * PAGE, GARBAGE)],
         "garbledheader": [(0, GARBAGE)],
         "ones": [(300_001, b"\xff" * 3000)]}


def rules_for(outputs):
    return "".join(f"output {name} {options}\ncapture {name}: udp\n"
                   for name, options in outputs.items())


def leave_parts(rcap, link, outputs, packets=SENT, **options):
    run = Recorder(rcap, link, rules_for(outputs), **options)
    for at in range(0, len(packets), 500):
        link.send(packets[at:at + 500])
        for name in outputs:
            run.wait_until_settled(name, min(at + 500, len(packets)))
    run.kill()
    return {name: run[name].parts()[0] for name in outputs}


def recover(rcap, link, outputs, **options):
    run = Recorder(rcap, link, rules_for(outputs), **options)
    run.stop()
    return run


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def copy_to_output(part, name):
    """Beside its own output, and with the same owner."""
    copy = part.parent.with_name(name) / part.name.replace(part.parent.name, name, 1)
    copy.parent.mkdir()
    shutil.copy(part, copy)
    for path in copy.parent, copy:
        os.chown(path, part.stat().st_uid, part.stat().st_gid)
    return copy


def damaged_path(path):
    return path.with_name(path.name + ".damaged")


def put_aside(path):
    """The stretches that are kept beside a capture, by their offset."""
    stretches = {}
    with open(damaged_path(path), "rb") as file:
        assert file.readline().startswith(b"rcap damaged 1 ")
        while line := file.readline():
            offset, size = map(int, line.split())
            stretches[offset] = file.read(size)
    return stretches


def untouched(original, holes):
    """The packets of a plain file that lie well clear of the holes, record heads and all."""
    at = 0
    for frame in SENT:
        at = original.index(frame, at)
        if not any(offset < at + len(frame) + 4 and at - 28 < offset + len(data)
                   for offset, data in holes):
            yield frame


def in_untouched_frames(original, holes, scratch):
    """The same for a compressed file: the packets of the zstd frames that have no hole."""
    starts = [at for at in range(0, len(original), FRAME_STEP)
              if original.startswith(b"\x28\xb5\x2f\xfd", at)]
    plain = b""
    for start, end in zip(starts, [*starts[1:], len(original)]):
        if not any(offset < end and start < offset + len(data) for offset, data in holes):
            scratch.write_bytes(original[start:end])
            plain += subprocess.check_output(["zstd", "-dc", scratch])
    return [SENT[number] for number in frames_in(plain)]


def frames_in(blob):
    return [int.from_bytes(rest[:4], "big") for rest in blob.split(frames.MARK)[1:]]


@pytest.mark.parametrize("kind", FORMATS)
def test_every_intact_packet_is_kept_and_the_rest_is_put_aside(rcap, veth, workdir, kind):
    env.need_tools("zstd")
    part = leave_parts(rcap, veth, {"o": FORMATS[kind]})["o"]
    original, records, broken = part.read_bytes(), series.read(part).records, {}
    for name, holes in HOLES.items():
        copy = copy_to_output(part, name)
        for hole in holes:
            overwrite(copy, *hole)
        broken[name] = copy.read_bytes()

    run = recover(rcap, veth, dict.fromkeys(HOLES, FORMATS[kind]))
    for name, holes in HOLES.items():
        path, = run[name].finished()
        file = run[name].read(path)
        due = list(in_untouched_frames(original, holes, workdir / "frame") if "zst" in kind
                   else untouched(original, holes))
        assert len(due) > (700 if "zst" in kind else 1470)
        assert set(due) <= set(file.frames), name
        kept = set(file.records)
        assert file.records == [record for record in records if record in kept], name

        stretches, said = put_aside(path), archives.sidecar(path)
        assert all(broken[name].startswith(data, at) for at, data in stretches.items())
        assert all(any(at <= offset and offset + len(data) <= at + len(stretch)
                       for at, stretch in stretches.items()) for offset, data in holes)
        assert (said["holes"], said["damaged_bytes"]) == (
            len(stretches), sum(map(len, stretches.values())))
        assert f"{path} had {len(stretches)} hole" in run.stderr
        assert (f"{path} had lost its header" in run.stderr) == (holes[0][0] == 0)
        assert not run[name].parts() and not list(run[name].path.glob("*.mending"))
        assert damaged_path(path).stat().st_mode == path.stat().st_mode == part.stat().st_mode

    several = run["several"].read(*run["several"].finished())
    assert rcap.read(run["several"].path).records == several.records
    assert len(wireshark.fields(*run["several"].finished(), "frame.number")) == len(several.records)


@pytest.mark.parametrize("kind", ["pcap", "pcapng", "zst"])
def test_zeros_inside_one_large_packet_are_told_from_its_own(rcap, veth, kind):
    sent = frames.stream(6, 9000)
    sent[1] = sent[1][:100] + bytes(8800) + sent[1][8900:]
    sent[5] = sent[5][:100] + bytes(8900)
    part = leave_parts(rcap, veth, {"o": FORMATS[kind]}, sent)["o"]
    copy_to_output(part, "whole")
    inside = part.read_bytes().index(sent[3][500:600])
    overwrite(part, inside - inside % PAGE + PAGE, bytes(PAGE))
    run = recover(rcap, veth, dict.fromkeys(["o", "whole"], FORMATS[kind]))
    assert run["whole"].frames() == sent and not list(run["whole"].path.glob("*.damaged"))
    if kind == "zst":
        kept = run["o"].frames()
        assert kept == sent[:len(kept)] and len(kept) <= 3 and put_aside(*run["o"].finished())
    else:
        assert run["o"].frames() == sent[:3] + sent[4:]


def test_records_inside_a_packet_are_not_taken_for_packets(rcap, veth, workdir):
    carried = pcapfile.write(workdir / "carried", frames.stream(200, first=10**6)).read_bytes()
    sent = [frames.ip_frame(4, frames.UDP, frames.transport(
        frames.UDP, 1, 2, frames.payload(n) + carried[24:24 + 76 * 100])) for n in range(20)]
    part = leave_parts(rcap, veth, {"o": ""}, sent)["o"]
    overwrite(part, 5 * PAGE, bytes(PAGE))
    assert recover(rcap, veth, {"o": ""})["o"].frames() == sent[:2] + sent[4:]


def test_what_follows_the_last_packet_is_put_aside(rcap, veth):
    parts = leave_parts(rcap, veth, FORMATS, SENT[:20])
    for part in parts.values():
        overwrite(part, part.stat().st_size, GARBAGE)
    run = recover(rcap, veth, FORMATS)
    for name in FORMATS:
        assert run[name].frames() == SENT[:20]
        assert list(put_aside(*run[name].finished()).values()) == [GARBAGE]


def test_a_wrong_length_near_the_end_is_no_torn_packet(rcap, veth):
    part = leave_parts(rcap, veth, {"o": ""}, SENT[:20])["o"]
    overwrite(part, 24 + 10 * 1016 + 8, (60000).to_bytes(4, "little") * 2)
    assert recover(rcap, veth, {"o": ""})["o"].frames() == SENT[:10] + SENT[11:20]


def test_a_file_with_nothing_left_to_read_is_still_reported(rcap, veth):
    parts = leave_parts(rcap, veth, FORMATS, SENT[:20])
    for part in parts.values():
        overwrite(part, 0, bytes(8) + random.Random(2).randbytes(part.stat().st_size - 8))
    broken = {name: part.read_bytes() for name, part in parts.items()}
    run = recover(rcap, veth, FORMATS)
    for name in FORMATS:
        assert run[name].frames() == [] and put_aside(*run[name].finished()) == {0: broken[name]}


def test_a_flipped_bit_does_not_get_a_new_checksum(rcap, veth):
    part = leave_parts(rcap, veth, {"o": FORMATS["zst"]})["o"]
    blob = part.read_bytes()
    at = blob.index(SENT[700][500:532])
    overwrite(part, at, bytes([blob[at] ^ 1]))
    run = recover(rcap, veth, {"o": FORMATS["zst"]})
    assert set(SENT[:100] + SENT[-100:]) < set(run["o"].frames()) < set(SENT)
    assert archives.sidecar(*run["o"].finished())["holes"] == 1


def test_a_full_disk_leaves_the_file_as_it_is_until_there_is_room(rcap, veth, workdir):
    with mounts.tmpfs(rcap.host, workdir / "small", "2m") as disk:
        part = leave_parts(rcap, veth, {"o": ""}, directory=disk)["o"]
        overwrite(part, 2 * PAGE, bytes(PAGE))
        broken = part.read_bytes()
        run = recover(rcap, veth, {"o": ""}, directory=disk)
        assert f"cannot recover {part}: No space left on device" in run.stderr
        assert part.read_bytes() == broken and list(part.parent.glob("o-*")) == [part]
        rcap.host.run("mount", "-o", "remount,size=8m", disk)
        assert len(recover(rcap, veth, {"o": ""}, directory=disk)["o"].frames()) == 1495


def test_bytes_put_aside_count_in_the_budget_and_go_with_their_capture(rcap, veth):
    part = leave_parts(rcap, veth, {"o": ""}, SENT[:300])["o"]
    overwrite(part, PAGE, GARBAGE * 50)
    run = Recorder(rcap, veth, rules_for({"o": "keep 400kB"}))
    run.run.wait_for_text("recovered ")
    path, = run["o"].finished()
    assert run.status("o")["files"]["bytes"] > 300_000
    veth.send(SENT[:200])
    run.stop()
    assert not path.exists() and not damaged_path(path).exists()


def test_kills_during_recovery_lose_nothing(rcap, veth):
    env.need_tools("strace")
    part = leave_parts(rcap, veth, {"o": ""})["o"]
    overwrite(part, 2 * PAGE, GARBAGE)
    broken, path = part.read_bytes(), part.with_suffix("")
    stopped = Recorder(rcap, veth, rules_for({"idle": ""}))
    stopped.stop()
    stopped.rules_path.write_text(stopped.head + rules_for({"o": ""}))
    for suffix, call, when in [("mending", "pwrite64", 2), ("mending", "fdatasync", 1),
                               ("damaged", "write", 3), ("damaged", "fsync", 1),
                               ("part", "fdatasync", 1)]:
        assert part.read_bytes() == broken
        rcap.spawn("run", stopped.rules_path, "--control", stopped.control, host=veth.host,
                   prefix=["strace", "-f", "-o", os.devnull, "-P", f"{path}.{suffix}", "-e",
                           f"inject={call}:signal=KILL:when={when}"]).wait(-signal.SIGKILL)
    run = recover(rcap, veth, {"o": ""})
    assert run["o"].frames() == SENT[:8] + SENT[13:] and f"{path} had 1 hole" in run.stderr
    assert damaged_path(path).read_bytes() == (
        b"rcap damaged 1 1 5080\n8152 5080\n" + broken[8152:8152 + 5080])
    assert archives.sidecar(path)["holes"] == 1 and not list(path.parent.glob("*.mending"))


@pytest.mark.parametrize("at_end", [False, True])
def test_search_that_may_touch_a_hole_tells_of_it(rcap, veth, at_end):
    part = leave_parts(rcap, veth, {"o": ""}, SENT[:100])["o"]
    overwrite(part, part.stat().st_size if at_end else 2 * PAGE, bytes(PAGE))
    path, = recover(rcap, veth, {"o": ""})["o"].finished()
    assert damaged_path(path).exists() != at_end
    notice = f"{path} had 1 hole of {archives.sidecar(path)['damaged_bytes']} bytes"
    for source in path, path.parent:
        for window, notices in (([], 1), (["--from", "-1h"], 1), (["--to", "-1h"], 0),
                                (["--from", int(path.stat().st_mtime) + 3600], 0)):
            assert rcap.read(source, *window).stderr.count(notice) == notices, window
