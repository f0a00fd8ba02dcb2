"""Runs rcap-fleet in the servers' network, with the credentials of what it is to use."""

import json
import os
import tempfile
from typing import NamedTuple

import env

PASSED_ON = ("PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS", "TZ")


class Answer(NamedTuple):
    status: int
    text: str
    said: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.text.splitlines()]


class Run:
    def __init__(self, network, argv, environment):
        self.argv = argv
        self.out, self.errors = tempfile.TemporaryFile(), tempfile.TemporaryFile()
        self.process = network.spawn(*argv, env=environment, stdout=self.out, stderr=self.errors)

    def read(self, file):
        return os.pread(file.fileno(), 1 << 30, 0).decode(errors="surrogateescape")

    @property
    def said(self):
        return self.read(self.errors)

    def wait(self, status=0, timeout_s=2 * env.PATIENCE_S):
        """With a status of None, any will do."""
        answer = Answer(self.process.wait(timeout_s), self.read(self.out), self.said)
        assert status in (None, answer.status), f"{self.argv} exited {answer.status}: {answer.said}"
        return answer

    def kill(self):
        self.process.kill()
        self.process.wait()


class Fleet:
    """`using` lists the databases and buckets whose credentials a command gets."""

    def __init__(self, network, directory):
        self.network, self.directory, self.runs = network, directory, []

    def spawn(self, *args, using=(), prefix=(), **variables):
        environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        environment.update(env.COUNTING, HOME=self.directory)
        for service in using:
            environment.update(service.environment)
        self.runs.append(Run(self.network, [*prefix, env.built("rcap-fleet"), *args],
                             {**environment, **variables}))
        return self.runs[-1]

    def run(self, *args, status=0, **options):
        return self.spawn(*args, **options).wait(status)

    def close(self):
        for run in self.runs:
            run.kill()
            run.out.close()
            run.errors.close()
