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
    program = "import sys; from capblocks import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "capblocks.blocks" in loaded
    assert HEAVY.intersection(loaded) == set()


def test_help_does_not_wait_for_torch():
    command = [sys.executable, "-X", "importtime", "-m", "capblocks", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--preset" in done.stdout
    assert imported & {"typer", "torch", "numpy", "filelock"} == {"typer"}
