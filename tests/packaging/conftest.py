"""The packaging tests use the fixtures of the system tests."""

from tests.system.conftest import far, host, near, rcap, veth, workdir  # noqa: F401
