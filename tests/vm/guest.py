"""A throw-away QEMU guest with no network device, driven from tests that run on the host."""

import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import env

CACHE = env.ROOT / os.environ.get("RCAP_VM_CACHE", env.BUILD / "vm")
QEMU = "qemu-system-x86_64"
BOOT_LIMIT_S = 120
KERNEL_TROUBLE = re.compile(r"BUG:|Oops|Kernel panic|WARNING: CPU|blocked for more than")


def need_kernel():
    if (CACHE / "why-not").exists():
        lines = (CACHE / "why-not").read_text(errors="replace").splitlines()
        pytest.skip(f"the guest could not be set up: {' '.join(lines[-3:]) or 'interrupted'}")
    if not (CACHE / "initrd").exists():
        pytest.skip(f"{CACHE} holds no guest: run make test-vm")
    env.need_tools(QEMU)


def accelerator():
    # A container can have the device node on a processor that cannot back it.
    if (os.access("/dev/kvm", os.R_OK | os.W_OK) and
            re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())):
        return ["-accel", "kvm", "-accel", "tcg"]
    return ["-accel", "tcg"]


def share(tag, path, *options):
    path = str(path).replace(",", ",,")
    return ["-virtfs", ",".join(["local", f"mount_tag={tag}", f"path={path}",
                                 "security_model=none", "multidevs=remap", *options])]


def read_number(path):
    """None until the guest has written the whole line."""
    text = path.read_text() if path.exists() else ""
    return int(text) if text.endswith("\n") else None


class Process:
    """A command in the guest, with as much of Popen as the tests use.

    A death by signal shows as the shell gives it: 128 plus the number.
    """

    def __init__(self, guest, job):
        self.guest, self.job = guest, job
        self.pid = guest.wait_until(lambda: read_number(job.with_suffix(".pid")), "a job to start")

    @property
    def output(self):
        """Standard output and error so far, unless they were sent elsewhere."""
        return self.job.with_suffix(".out").read_text(errors="replace")

    def poll(self):
        return read_number(self.job.with_suffix(".status"))

    def wait(self):
        self.guest.wait_until(lambda: self.poll() is not None,
                              self.job.with_suffix(".sh").read_text())
        return self.poll()

    def finish(self):
        """The output of a command that has to succeed."""
        assert self.wait() == 0, f"{self.job.with_suffix('.sh').read_text()}\n{self.output}"
        return self.output

    def send_signal(self, number):
        if self.poll() is None:
            self.guest.sh(f"kill -{int(number)} {self.pid} || test ! -e /proc/{self.pid}")

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Guest:
    """Runs commands as root, like net.Host, so capture.Rcap works on it.

    The guest sees the host's files, and what it writes to them is discarded. Only `shared`, an
    empty directory, is writable from both sides, under the same path. Another `process_1` is a
    script in there, which has to start agent.sh.
    """

    def __init__(self, shared, cpus=2, memory_mib=1536, process_1="agent.sh"):
        need_kernel()
        self.shared, self.numbers, self.processes = shared, itertools.count(), []
        (shared / "jobs").mkdir()
        shutil.copy(Path(__file__).with_name("agent.sh"), shared)
        self.console, self.console_read = shared / "console", 0
        with open(self.console, "a") as console:
            self.qemu = subprocess.Popen([
                "setpriv", "--pdeathsig", "KILL", QEMU, *accelerator(), "-machine", "q35",
                "-cpu", "Nehalem", "-smp", str(cpus), "-m", str(memory_mib), "-nodefaults",
                "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot",
                "-chardev", f"file,id=console,path={self.console},append=on",
                "-serial", "chardev:console", "-serial", "stdio",
                "-kernel", CACHE / "kernel/vmlinuz", "-initrd", CACHE / "initrd", "-append",
                "console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests "
                f'no_timer_check shared="{shared}" process_1={process_1}',
                *share("root", "/", "readonly=on"), *share("shared", shared),
                *share("modules", CACHE / "kernel/lib/modules", "readonly=on"),
            ], stdin=subprocess.PIPE, stdout=console, stderr=console, bufsize=0)
        try:
            self.wait_until((shared / "ready").exists, "the guest to boot", BOOT_LIMIT_S)
        except BaseException:
            self.close()
            raise

    def wait_until(self, condition, what, timeout_s=env.PATIENCE_S):
        def met():
            if self.qemu.poll() is not None:
                pytest.fail(f"the guest died:\n{self.read_console()}", pytrace=False)
            return condition()

        return env.wait_until(met, what, timeout_s)

    def read_console(self):
        """What is new since the last call."""
        text = self.console.read_text(errors="replace")
        start, self.console_read = self.console_read, len(text)
        return text[start:]

    def spawn(self, *argv, cwd="/", stderr=None):
        """stderr is an open file under `shared`."""
        job = self.shared / "jobs" / str(next(self.numbers))
        stem = shlex.quote(str(job))
        errors = f"2>>{shlex.quote(stderr.name)}" if stderr else "2>&1"
        job.with_suffix(".out").touch()
        # A shell starts its background commands with SIGINT ignored.
        job.with_suffix(".sh").write_text(
            f"env --default-signal --chdir={shlex.quote(str(cwd))} {shlex.join(map(str, argv))} "
            f">{stem}.out {errors} &\n"
            f"echo $! >{stem}.pid; wait $! 2>/dev/null; echo $? >{stem}.status\n")
        self.qemu.stdin.write(f"{job}.sh\n".encode())
        self.processes.append(Process(self, job))
        return self.processes[-1]

    def run(self, *argv):
        """The output of a command that has to succeed."""
        return self.spawn(*argv).finish()

    def sh(self, script):
        """Likewise for shell text, which stops at the first command that fails."""
        return self.run("sh", "-ec", script)

    def sh_until(self, condition):
        """Waits for a shell condition, inside the guest, where polling is cheaper."""
        self.sh(f"until {condition}; do sleep 0.05; done")

    def tidy(self):
        """Ends the commands that still run, and fails if the kernel has reported a fault."""
        for process in list(self.processes):
            process.kill()
            process.wait()
        self.processes.clear()
        console = self.read_console()
        assert not KERNEL_TROUBLE.search(console), console

    def close(self):
        self.qemu.kill()
        self.qemu.wait()
        self.qemu.stdin.close()
        print(self.read_console())
