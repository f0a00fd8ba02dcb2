"""What processes cost, from the kernel's own counters."""
import ctypes
import os
import re
import time
from pathlib import Path

PF_KTHREAD = 0x00200000
LIBC = ctypes.CDLL(None)


def process_cpu_ns(pid):
    """User and system time of all its threads, living or not, to the nanosecond."""
    clock = ctypes.c_int()
    error = LIBC.clock_getcpuclockid(pid, ctypes.byref(clock))
    if error:
        raise OSError(error, f"process {pid}: {os.strerror(error)}")
    return time.clock_gettime_ns(clock.value)


def kernel_threads_cpu_ns():
    """Maps each kernel thread to its time so far."""
    times = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        pid = int(stat.parent.name)
        try:
            if int(stat.read_bytes().rpartition(b")")[2].split()[6]) & PF_KTHREAD:
                times[pid] = process_cpu_ns(pid)
        except OSError:
            continue  # it has just ended
    return times


def kernel_threads_since_ns(before):
    return sum(now - before.get(pid, 0) for pid, now in kernel_threads_cpu_ns().items())


def peak_memory_mib(pid):
    """The resident peak, mapped rings included, plus reserved huge pages, which it leaves out."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"^(?:VmHWM|HugetlbPages):\s*(\d+) kB", status, re.M))) / 1024
