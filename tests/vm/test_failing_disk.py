"""A regular file on ext4, on a block device that starts to fail its writes."""

import json
import signal

import pytest

import pcapfile
import wiring

SECTORS = 65536
SAFE = 100
DMSETUP = "DM_DISABLE_UDEV=1 dmsetup"


class Disk:
    directory = "/run/disk"

    def __init__(self, guest):
        self.guest = guest
        self.loop = guest.sh(f"""
            modprobe -a loop dm-flakey ext4
            truncate -s {SECTORS * 512} /run/image
            losetup --find --show /run/image""").strip()
        guest.sh(f"""
            {DMSETUP} create disk --table '0 {SECTORS} linear {self.loop} 0'
            mkfs.ext4 -q -b 4096 -E lazy_itable_init=0 /dev/mapper/disk
            mount --mkdir /dev/mapper/disk {self.directory}
            chmod 777 {self.directory}""")

    def fail_writes(self):
        """What was written so far is safe."""
        self.guest.sh(f"""
            sync -f {self.directory}
            {DMSETUP} load disk --table '0 {SECTORS} flakey {self.loop} 0 0 600 1 error_writes'
            {DMSETUP} resume --nolockfs disk""")

    def salvage(self, name, copy):
        """Copies a file as the disk has it, and not the page cache."""
        self.guest.sh(f"""
            umount {self.directory}
            {DMSETUP} load disk --table '0 {SECTORS} linear {self.loop} 0'
            {DMSETUP} resume disk
            mount /dev/mapper/disk {self.directory}
            cat {self.directory}/{name} >'{copy}'""")
        return copy

    def close(self):
        self.guest.sh(f"""
            umount --lazy {self.directory}
            {DMSETUP} remove --deferred disk
            losetup --detach {self.loop}
            rm /run/image""")


@pytest.fixture
def disk(guest):
    device = Disk(guest)
    yield device
    device.close()


def record_through_failure(guest, disk, rcap, doomed):
    """Sends SAFE frames, and more once writes fail. Gives the run, its counts and its file."""
    path = f"{disk.directory}/out.pcap"
    wiring.add_cable(guest)
    capture = wiring.listen(rcap, "near0", "udp port 5201", path=path,
                            stats_path=rcap.directory / "stats.json")
    wiring.blast(guest, "-n", SAFE, "-s", 1000)
    guest.sh_until(f"[ $(stat -c %s {path}) = {24 + SAFE * 1016} ]")
    capture.signal(signal.SIGSTOP)
    disk.fail_writes()
    wiring.blast(guest, "-n", doomed, "-s", 1000)
    guest.sh(f"kill -TERM {capture.pid}; kill -CONT {capture.pid}")
    capture.process.wait()
    output = json.loads(capture.stats_path.read_text())["outputs"]["main"]
    return capture, output, pcapfile.read(disk.salvage("out.pcap", rcap.directory / "out.pcap"))


def test_error_of_a_direct_write_ends_the_capture(guest, disk, rcap):
    capture, output, file = record_through_failure(guest, disk, rcap, 3000)
    assert f"cannot write {capture.path}: Input/output error" in capture.wait(1)
    assert len(file.records) == SAFE
    assert output["written"] + output["lost"]["disk"] == output["matched"] == SAFE + 3000
    assert output["lost"]["disk"]


@pytest.mark.xfail(reason="-w counts what the page cache took as written, and never syncs")
def test_error_behind_the_page_cache_is_noticed_and_counted(guest, disk, rcap):
    capture, output, file = record_through_failure(guest, disk, rcap, 10)
    assert "Input/output error" in capture.wait(1)
    assert (len(file.records), output["written"], output["lost"]["disk"]) == (SAFE, SAFE, 10)
