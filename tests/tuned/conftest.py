from tests.ops.conftest import _seeded  # noqa: F401
