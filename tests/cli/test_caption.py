import inspect

import pytest

from capblocks.cli.caption import caption, evaluate
from capblocks.inference import Decoding


@pytest.mark.parametrize("command", [caption, evaluate])
def test_the_commands_decode_as_the_library_does(command):
    """They repeat its defaults, so that ``--help`` needn't import torch."""
    parameters = inspect.signature(command).parameters
    for name in "beams", "max_length", "length_penalty":
        assert parameters[name].default == getattr(Decoding(), name)
