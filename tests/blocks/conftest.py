from tests.ops.conftest import _seeded

__all__ = ["_seeded"]
