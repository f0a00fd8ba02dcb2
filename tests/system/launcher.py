"""Starts commands as descendants of a wrapper such as nicsim, which outlives each of them.

The wrapper runs this file, which takes requests from the socket on its standard input.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading


class Process:
    """As much of Popen as the tests use, for a process that is not our child."""

    def __init__(self, reports):
        self.reports, self.returncode = reports, None
        self.pid = int(reports.recv(32))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self.reports], [], [], timeout)[0]:
            # No report means that the wrapper has gone.
            self.returncode = int(self.reports.recv(32) or -signal.SIGKILL)
            self.reports.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.pid, timeout)
        return self.returncode

    def send_signal(self, number):
        try:
            if self.poll() is None:
                os.kill(self.pid, number)
        except ProcessLookupError:
            pass

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Launcher:
    """Runs `wrapper... COMMAND` on host, and is then a host itself. Options are Popen's."""

    def __init__(self, host, wrapper, **options):
        self.processes = []
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.wrapper = host.spawn(*wrapper, sys.executable, "-IS", __file__, stdin=theirs,
                                      **options)
        assert self.requests.recv(32), f"{wrapper[0]} did not start its command"

    def spawn(self, *argv, cwd="/", stdout=None, stderr=None):
        """stdout and stderr are open files."""
        request = json.dumps({"args": [str(arg) for arg in argv], "cwd": str(cwd)})
        reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(self.requests, [request.encode()],
                            [theirs.fileno(), stdout.fileno() if stdout else 1,
                             stderr.fileno() if stderr else 2])
        self.processes.append(Process(reports))
        return self.processes[-1]

    def close(self):
        """Ends the commands, then the wrapper, and returns the wrapper's exit status."""
        for process in self.processes:
            process.kill()
            process.wait()
        self.requests.close()
        return self.wrapper.wait(timeout=30)


def report(process, reports):
    with reports:
        reports.send(b"%d" % process.pid)
        reports.send(b"%d" % process.wait())


def serve(requests):
    requests.send(b"ready")
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 1 << 16, 3)
        if not request:
            return
        reports, stdout, stderr = descriptors
        process = subprocess.Popen(**json.loads(request), stdin=subprocess.DEVNULL, stdout=stdout,
                                   stderr=stderr)
        os.close(stdout)
        os.close(stderr)
        threading.Thread(target=report, args=(process, socket.socket(fileno=reports)),
                         daemon=True).start()


if __name__ == "__main__":
    serve(socket.socket(fileno=0))
