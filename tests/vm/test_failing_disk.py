"""A regular file on ext4, on a block device that starts to fail its writes."""

import contextlib
import json
import signal

import pytest

import pcapfile
import wiring

SECTORS = 65536
SAFE = 100
TRACING = "/sys/kernel/tracing"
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


@contextlib.contextmanager
def until_confirmed(guest, size):
    """Ends once some program has waited for the writeback of a file's first `size` bytes."""
    switch = f"{TRACING}/events/syscalls/sys_enter_sync_file_range/enable"
    guest.sh(f"""
        mountpoint -q {TRACING} || mount -t tracefs tracefs {TRACING}
        echo >{TRACING}/trace
        echo 1 >{switch}""")
    yield
    guest.sh_until(f"grep -Eq 'nbytes: (0x)?{size:x},' {TRACING}/trace")
    guest.sh(f"echo 0 >{switch}")


def record_through_failure(guest, disk, rcap, doomed, stop=True):
    """Sends SAFE frames, and more once writes fail. Gives the run, its counts and its file."""
    path = f"{disk.directory}/out.pcap"
    wiring.add_cable(guest)
    capture = wiring.listen(rcap, "near0", "udp port 5201", path=path,
                            stats_path=rcap.directory / "stats.json")
    with until_confirmed(guest, 24 + SAFE * 1016):
        wiring.blast(guest, "-n", SAFE, "-s", 1000)
    capture.signal(signal.SIGSTOP)
    disk.fail_writes()
    wiring.blast(guest, "-n", doomed, "-s", 1000)
    if stop:
        guest.sh(f"kill -TERM {capture.pid}")
    guest.sh(f"kill -CONT {capture.pid}")
    capture.process.wait()
    output = json.loads(capture.stats_path.read_text())["outputs"]["main"]
    return capture, output, pcapfile.read(disk.salvage("out.pcap", rcap.directory / "out.pcap"))


def test_error_of_a_direct_write_ends_the_capture(guest, disk, rcap):
    capture, output, file = record_through_failure(guest, disk, rcap, 3000)
    assert f"cannot write {capture.path}: Input/output error" in capture.wait(1)
    assert len(file.records) == SAFE
    assert output["written"] + output["lost"]["disk"] == output["matched"] == SAFE + 3000
    assert output["lost"]["disk"]


@pytest.mark.parametrize("stop", [True, False], ids=["at_close", "while_running"])
def test_error_behind_the_page_cache_is_noticed_and_counted(guest, disk, rcap, stop):
    capture, output, file = record_through_failure(guest, disk, rcap, 10, stop)
    assert "Input/output error" in capture.wait(1)
    assert (len(file.records), output["written"], output["lost"]["disk"]) == (SAFE, SAFE, 10)
