"""Starts and steers the model adapter. docs/nicsim.md describes the commands and the state."""

import json
import socket
import subprocess
import tempfile
from pathlib import Path

import env
import net

WQE_COUNTER_WRAP, CQ_INDEX_WRAP = 1 << 16, 1 << 24

# After one of these, a queue flushes and stops until it is reset. It goes on after any other.
FATAL_SYNDROMES = (0x02, 0x04, 0x05)
BAD_CQES = ("index", "count", "zero-count", "length", "zero-length", "wqe-id", "opcode",
            "compressed")
ALWAYS = 0


def switches(*settings):
    """The start options for settings such as "vf" and "drift-ppm=50"."""
    return [word for setting in settings for word in ("--set", setting)]


class ControlError(Exception):
    pass


class NicSim(net.Host):
    """A running nicsim. Commands started through it see the adapter, under their own pid.

    close() fails on any violation that the test has not claimed with take_violations().
    """

    def __init__(self, namespace, wire, netdev="ens1", options=()):
        super().__init__()
        self.program = env.built("nicsim")
        self.directory = tempfile.TemporaryDirectory(prefix="nicsim-")
        self.path = Path(self.directory.name) / "control"
        self.violations_taken = 0
        # The shell ends with its input, so the model does not outlive a killed test run.
        self.process = namespace.spawn(
            self.program, "--netdev", netdev, "--wire", wire, "--control", self.path, *options,
            "--", "sh", "-c", "echo; read -r _; exit 0",
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with self.process.stdout as output:
            assert output.readline(), f"nicsim exited {self.process.wait()}"

    def wrap(self, argv):
        return [str(self.program), "--join", str(self.path), "--", *argv]

    def ask(self, *words, timeout_s=env.PATIENCE_S):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout_s)
            connection.connect(str(self.path))
            connection.sendall(" ".join(map(str, words)).encode() + b"\n")
            with connection.makefile("rb") as stream:
                reply = json.load(stream)
        if "error" in reply:
            raise ControlError(reply["error"])
        return reply

    def state(self):
        return self.ask("state")

    def port(self):
        return self.state()["port"]

    def rules(self):
        return self.state()["rules"]

    def queues(self):
        """Destroyed ones too, so a test can look after its client has ended."""
        return self.state()["queues"]

    def commands(self):
        """Every verbs command so far, in order. A refused one has "errno" and "why"."""
        return self.ask("commands")["commands"]

    def take_violations(self):
        """The kinds of those that are new since the last call."""
        new = self.state()["violations"][self.violations_taken:]
        self.violations_taken += len(new)
        return [violation["kind"] for violation in new]

    def settle(self):
        """Waits until each frame sent so far, and not held, has reached its queues or the host."""
        self.ask("settle")

    def drain(self):
        """Settles, and then waits until the clients have consumed every completion."""
        self.settle()
        env.wait_until(lambda: not any(queue.get("unread") for queue in self.queues()),
                       "the clients to read their queues")

    def hold(self):
        """Frames from the far end stay on the wire from now on."""
        self.ask("hold")

    def release(self, count=None):
        """Delivers the held frames, which each queue's owner sees at once. Returns how many.

        With a count, it delivers no more than that and goes on holding.
        """
        return self.ask("release", *([] if count is None else [count]))["frames"]

    def set_lossless(self, lossless=True):
        """A frame then waits for a WQE, so a slow client loses nothing however small its ring."""
        self.ask("lossless", int(lossless))

    def set_out_of_buffer(self, count):
        self.ask("out-of-buffer", count)

    def fast_forward(self, wqes_short=0, cqes_short=0):
        """Feeds each striding queue until its counters are that far short of their wraps.

        Returns the number of frames that it took. They have EtherType 0x88b5, and a rule's
        counter counts them. A client with N WQEs wraps its doorbell N WQEs before the card does.
        """
        return self.ask("fast-forward", wqes_short, cqes_short,
                        timeout_s=4 * env.PATIENCE_S)["frames"]

    def set(self, *settings):
        """Changes switches on the running model: "no-sniffer", "no-sniffer=0", "drift-ppm=50"."""
        for setting in settings:
            self.ask("set", setting)

    def fail(self, command, code, nth=1, times=1):
        """Fails the nth such verbs command from now, or the nth of "any". times may be ALWAYS."""
        self.ask("fail", f"{command}:{code}:{nth}:{times}")

    def stop_failing(self):
        self.ask("fail", "none")

    def error_cqe(self, syndrome):
        """The next frame to reach a queue is lost, and completes with this error."""
        self.ask("error-cqe", syndrome)

    def bad_cqe(self, kind):
        """The next frame to reach a queue completes with one of BAD_CQES."""
        self.ask("bad-cqe", kind)

    def lose(self, cause, count):
        """The next frames from the far end are lost to "crc", "discards" or "host-full"."""
        self.ask("lose", cause, count)

    def cq_error(self, *queue_number):
        self.ask("cq-error", *queue_number)

    def wq_fatal(self, *queue_number):
        self.ask("wq-fatal", *queue_number)

    def set_link(self, up):
        """Pulls the cable, or puts it back."""
        self.ask("link", int(up))

    def fail_firmware(self):
        """The device stays listed, but is dead until plug()."""
        self.ask("device", "fail")

    def reset_firmware(self):
        """The RDMA device fails, goes and returns. The interface stays."""
        self.fail_firmware()
        self.plug()

    def unplug(self, rdma_only=False):
        self.ask("device", "unplug-rdma" if rdma_only else "unplug")

    def plug(self):
        """An interface that was gone returns down; ModelLink.plug() also sets it up."""
        self.ask("device", "plug")

    def transmit(self, packets):
        """Sends as offloaded RDMA does: the wire and sniffers see it, and the host does not."""
        for packet in packets:
            self.ask("transmit", packet.hex())

    def close(self):
        super().close()
        try:
            state = self.state()
        finally:
            self.process.stdin.close()
            status = self.process.wait(env.PATIENCE_S)
            self.directory.cleanup()
        assert not state["violations"][self.violations_taken:], state["violations"]
        assert not state["port"]["lost"], "the model itself lost frames"
        assert status == 0, f"nicsim exited {status}"
