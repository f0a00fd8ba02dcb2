"""Suricata, as the judge of what an IDS makes of a feed."""

import re
import subprocess

import env

SETTINGS = """%YAML 1.1
---
outputs:
  - fast: {enabled: yes, filename: fast.log}
stream: {checksum-validation: yes}
"""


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
