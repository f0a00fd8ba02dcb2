"""Wireshark's programs as judges. Any warning from one fails the test."""

import subprocess

import env


def run(program, *args):
    env.need_tools(program)
    done = subprocess.run([program, *map(str, args)], capture_output=True, text=True,
                          stdin=subprocess.DEVNULL, timeout=env.PATIENCE_S)
    complaints = [line for line in done.stderr.splitlines() if "Running as user" not in line]
    assert (done.returncode, complaints) == (0, []), f"{program} {args}"
    return done.stdout


def fields(path, *names, options=()):
    """For each packet, the first value of each field as text."""
    text = run("tshark", "-n", "-r", path, "-T", "fields", "-E", "occurrence=f", *options,
               *(f"-e{name}" for name in names))
    return [tuple(line.split("\t")) for line in text.splitlines()]


def time_ns(epoch_text):
    return int(epoch_text.replace(".", ""))
