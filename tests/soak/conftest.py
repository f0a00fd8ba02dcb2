from tests.system.conftest import workdir  # noqa: F401
