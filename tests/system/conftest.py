"""Fixtures of the system tests. The programs come from $RCAP_BUILD, or else build/."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("capture", "net", "packages", "status", "users")

import capture  # noqa: E402
import env  # noqa: E402
import frames  # noqa: E402
import modellink  # noqa: E402
import net  # noqa: E402
import nicsim  # noqa: E402
import pcapfile  # noqa: E402
import terminals  # noqa: E402


@pytest.fixture
def workdir():
    """A directory that any user may write, since rcap gives up root; tmp_path is private."""
    path = Path(tempfile.mkdtemp(prefix="rcap-test-"))
    path.chmod(0o777)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def small_capture(workdir):
    """A file of ten frames that any user may read."""
    path = pcapfile.write(workdir / "small.pcap", frames.stream(10))
    path.chmod(0o644)
    return path


@pytest.fixture
def host():
    """Runs commands that need no network."""
    with contextlib.closing(net.Host()) as machine:
        yield machine


@pytest.fixture
def near():
    with contextlib.closing(net.Namespace()) as namespace:
        yield namespace


@pytest.fixture
def far():
    with contextlib.closing(net.Namespace()) as namespace:
        yield namespace


@pytest.fixture
def veth(near, far):
    return net.Link(near, far)


@pytest.fixture
def model(near, far):
    with contextlib.closing(modellink.ModelLink(near, far)) as link:
        yield link


@pytest.fixture
def model_with(near, far):
    """Makes the one model of a test, with switches that have to be set at its start."""
    with contextlib.ExitStack() as stack:
        yield lambda *switches, options=(): stack.enter_context(contextlib.closing(
            modellink.ModelLink(near, far, [*nicsim.switches(*switches), *options])))


@pytest.fixture(params=["veth", "model"])
def link(request):
    """Each live back end in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def rcap(host, workdir):
    with contextlib.closing(capture.Rcap(host, workdir)) as starter:
        yield starter


@pytest.fixture
def program(workdir):
    """A copy of rcap that any user can reach."""
    env.need_root()
    env.need_tools("setpriv")
    return shutil.copy(env.built("rcap"), workdir)


@pytest.fixture
def terminal(request, host, workdir):
    env.need_tools("tmux")
    env.built("rcap")
    made = terminals.Terminal(host, workdir, getattr(request, "param", 80))
    yield made
    made.tmux("kill-server")
