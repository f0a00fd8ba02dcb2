"""`make install` of the program under test. tests/packaging builds one from a fresh clone."""

import re

import env
import packages


def test_the_whole_manual_is_installed_and_removed(workdir):
    env.need_tools("make")

    def make(target):
        packages.run("make", "-o", env.built("rcap"), "-o", env.built("rcap-fleet"), target,
                     f"B={env.BUILD}", f"PREFIX={workdir}", cwd=env.ROOT)

    make("install")
    manual = workdir / "share/doc/rcap"
    pages = [*env.ROOT.glob("docs/*.md"), *env.ROOT.glob("CHANGELOG.md"), env.ROOT / "README.md"]
    for page in pages:
        text = (manual / page.name).read_text()
        assert text.count("\n") == page.read_text().count("\n")
        assert [target for target in re.findall(r"\]\((?!http)([^)#]+)", text)
                if not (manual / target).exists()] == [], page
    assert {path.name for path in workdir.glob("share/man/man?/*")} == {
        "rcap.8", "rcap-fleet.8", "rcap.rules.5"}
    make("uninstall")
    assert [path for path in workdir.rglob("*") if path.is_file()] == []
