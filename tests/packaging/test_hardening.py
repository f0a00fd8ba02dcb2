"""The programs in the packages have their distribution's hardening, as binutils see it."""

import os
import re
import subprocess

import pytest

import env
import packages

# What shows each defence in the output of readelf, or of objdump on x86-64.
DEBIAN = {
    "PIE": r"Flags:.* PIE",
    "RELRO": r"GNU_RELRO",
    "BIND_NOW": r"Flags:.* NOW",
    "no executable stack": r"GNU_STACK .* RW  ",
    "FORTIFY": r"__v?snprintf_chk",
    "stack protector": r"__stack_chk_fail",
}
RHEL = {
    # The loop that touches each page of a large frame.
    "stack clash protection": r"sub +\$0x1000,%rsp\n.*orq +\$0x0,",
    # The C library's start files bring a few of their own.
    "CET": r"(?s)(?:endbr64.*?){20}",
}


def lacking(program, defences):
    text = packages.run("readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", program)
    if defences is RHEL:
        if os.uname().machine != "x86_64":
            pytest.skip("it knows only the instructions of x86-64")
        text = packages.run("objdump", "--disassemble", "--no-show-raw-insn", program)
    return {name for name, sign in defences.items() if not re.search(sign, text)}


@pytest.mark.parametrize("name", packages.NAMES)
@pytest.mark.parametrize("defences", [DEBIAN, RHEL], ids=["common", "x86-64"])
def test_rpm(workdir, name, defences):
    archive = subprocess.check_output(["rpm2archive", "-"], input=packages.rpm(name).read_bytes())
    subprocess.run(["tar", "-xzC", workdir, f"./usr/bin/{name}"], input=archive, check=True)
    assert lacking(workdir / "usr/bin" / name, defences) == set()


@pytest.mark.parametrize("name", packages.NAMES)
def test_deb(workdir, name):
    packages.run("dpkg-deb", "--extract", packages.deb(name), workdir)
    assert lacking(workdir / "usr/bin" / name, DEBIAN) == set()


@pytest.mark.parametrize("defences", [DEBIAN, RHEL], ids=["common", "x86-64"])
def test_a_program_without_them_is_found_out(workdir, defences):
    env.need_tools("gcc")
    (workdir / "bare.c").write_text("""
        #include <stdio.h>
        int main(int argc, char **argv)
        {
            char text[100000];
            snprintf(text, argc, "%s%d", argv[0], argc);
            return puts(text);
        }""")
    packages.run("gcc", "-O2", "-U_FORTIFY_SOURCE", "-fno-stack-protector", "-fcf-protection=none",
                 "-fno-stack-clash-protection", "-no-pie", "-Wl,-z,norelro,-z,lazy,-z,execstack",
                 "-o", "bare", "bare.c", cwd=workdir)
    assert lacking(workdir / "bare", defences) == set(defences)
