"""`make install` and `make uninstall`, from a fresh clone of what is committed."""

import os

import pytest

import env
import packages


def files_under(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def test_fresh_clone_installs_runs_and_uninstalls(veth, workdir):
    env.need_tools("git")
    if not (env.ROOT / ".git").exists():
        pytest.skip("this tree is not a git checkout")
    clone, root, settings = workdir / "clone", workdir / "a root", workdir / "gitconfig"
    rules = root / "etc/rcap/rcap.rules"
    settings.write_text("[safe]\ndirectory = *\n")  # under sudo the checkout is another's
    packages.run("git", "clone", "--quiet", env.ROOT, clone, GIT_CONFIG_GLOBAL=settings)

    def make(target):
        packages.run(*veth.near.wrap(["make"]), f"-j{os.cpu_count()}", target, "CFLAGS=-O0",
                     f"DESTDIR={root}", cwd=clone)

    make("install")
    assert not (clone / "build/nicsim").exists()
    packages.assert_records(root / "usr/local/bin/rcap", veth, workdir)
    unit = (root / "usr/local/lib/systemd/system/rcap@.service").read_text()
    assert "ExecStart=/usr/local/bin/rcap run /etc/rcap/%i.rules " in unit
    unit = (root / "usr/local/lib/systemd/system/rcap-ship@.service").read_text()
    assert "ExecStart=/usr/local/bin/rcap-fleet ship " in unit
    make("uninstall")
    assert files_under(root) == set()

    make("install")
    rules.write_text("edited")
    make("install")
    make("uninstall")
    assert files_under(root) == {"etc/rcap/rcap.rules"} and rules.read_text() == "edited"
