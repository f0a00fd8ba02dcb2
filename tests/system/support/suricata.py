"""Suricata, as the judge of what an IDS makes of a feed."""

import re
import struct
import subprocess

import env
import frames
from frames import TCP

SETTINGS = """%YAML 1.1
---
outputs:
  - fast: {enabled: yes, filename: fast.log}
  - eve-log: {enabled: yes, filename: eve.json, community-id: true, types: [alert]}
stream: {checksum-validation: yes}
"""
SYN, ACK, PUSH, FIN = 0x02, 0x10, 0x08, 0x01


def with_checksum(client, protocol, body, outgoing=False):
    version = 6 if ":" in client else 4
    pseudo = frames.address(client) + frames.address(frames.NEAR_IP[version])
    summed = pseudo + struct.pack("!HH", protocol, len(body)) + body + bytes(len(body) % 2)
    at = 16 if protocol == TCP else 6
    return frames.ip_frame(version, protocol, body[:at] + frames.checksum(summed) + body[at + 2:],
                           src=client, outgoing=outgoing)


def tcp_session(client, word):
    """To port 80. The client sends "split-" and the word, in two segments, and gets "answer"."""
    sequences, packets = [1000, 5000], []
    for side, flags, data in [
            (0, SYN, b""), (1, SYN | ACK, b""), (0, ACK, b""),
            (0, ACK, b"split-".rjust(1440, b".")), (0, ACK | PUSH, word), (1, ACK, b""),
            (1, ACK | PUSH, b"answer".rjust(1440, b".")), (0, ACK, b""),
            (0, FIN | ACK, b""), (1, FIN | ACK, b""), (0, ACK, b"")]:
        header = struct.pack("!HHIIBBHI", *((80, 40000) if side else (40000, 80)), sequences[side],
                             sequences[1 - side] if flags & ACK else 0, 0x50, flags, 60000, 0)
        packets.append(with_checksum(client, TCP, header + data, outgoing=side))
        sequences[side] += len(data) + bool(flags & (SYN | FIN))
    return packets


class Suricata:
    """Reads a capture or a FIFO to its end. It ignores packets with a wrong checksum."""

    def __init__(self, host, path, signatures):
        env.need_tools("suricata")
        self.directory = path.with_name(f"{path.name}.suricata")
        self.directory.mkdir()
        (self.directory / "signatures").write_text(signatures)
        (self.directory / "settings.yaml").write_text(SETTINGS)
        self.process = host.spawn(
            "suricata", "-c", self.directory / "settings.yaml", "-S", self.directory / "signatures",
            "-l", self.directory, "-k", "all", "--runmode", "single", "-r", path,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def alerts(self):
        """Waits for the end. Each alert is its signature's number and the ends of its flow."""
        said = self.process.communicate(timeout=env.PATIENCE_S)[0]
        assert self.process.returncode == 0, said
        return sorted((int(sid), flow) for sid, flow in re.findall(
            r"\[1:(\d+):.*({\w+} .*)", (self.directory / "fast.log").read_text()))
