"""Each server starts when a test first asks for it, and serves the whole session.

A test gets a database or a bucket of its own. If it kills a server, the next to ask starts it.
"""

import contextlib

import pytest

from tests.system.conftest import far, host, near, rcap, small_capture, veth, workdir  # noqa: F401

pytest.register_assert_rewrite("fleet_judge", "fleet_recordings", "fleets", "servers")

import fleet_judge  # noqa: E402
import fleet_recordings  # noqa: E402
import fleets  # noqa: E402
import proxies  # noqa: E402
import servers  # noqa: E402


@pytest.fixture(scope="session")
def network():
    with contextlib.closing(servers.Network()) as made:
        yield made


def session_server(name, kind):
    @pytest.fixture(scope="session", name=name)
    def server(network):
        with contextlib.closing(kind(network)) as made:
            yield made.in_memory().start()

    return server


clickhouse = session_server("clickhouse", servers.ClickHouse)
shards = session_server("shards", servers.Shards)
current = session_server("current", servers.CurrentClickHouse)
minio = session_server("minio", servers.Minio)
seaweedfs = session_server("seaweedfs", servers.Seaweedfs)


@pytest.fixture
def database(request):
    """On one server, unless it is indirectly parametrized with "shards" or "current"."""
    return request.getfixturevalue(getattr(request, "param", "clickhouse")).database()


@pytest.fixture
def bucket(request):
    """On MinIO, unless it is indirectly parametrized with "seaweedfs"."""
    return request.getfixturevalue(getattr(request, "param", "minio")).bucket()


@pytest.fixture
def fleet(network, workdir):  # noqa: F811
    with contextlib.closing(fleets.Fleet(network, workdir)) as made:
        yield made


@pytest.fixture
def proxy_for():
    """Puts a proxy before a database or a bucket. It stands in for that, in `using` too."""
    with contextlib.ExitStack() as stack:
        yield lambda service, shard=0: stack.enter_context(
            contextlib.closing(proxies.before(service, shard)))


@pytest.fixture(scope="session")
def recordings():
    """Of three recorders. Ship a copy_to() if the test changes or removes files."""
    with fleet_recordings.three(fleet_judge.SEED) as made:
        yield made
