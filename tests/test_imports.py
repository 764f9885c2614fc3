import subprocess
import sys

HEAVY = {
    "PIL",
    "accelerate",
    "huggingface_hub",
    "matplotlib",
    "safetensors",
    "torch._dynamo",
    "transformers",
    "typer",
}


def test_importing_the_blocks_loads_nothing_heavy():
    program = "import sys, capblocks; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "capblocks.blocks" in loaded
    assert HEAVY.intersection(loaded) == set()
