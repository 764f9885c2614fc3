"""The whole job on built-in scenes, with nothing to download."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from capblocks.data import prepare
from capblocks.data.scenes import Scene, write_scenes
from capblocks.inference import explain_split
from capblocks.metrics import Scores
from capblocks.outputs import VISIBLE, Kind, claimed
from capblocks.training import train
from capblocks.viz import write_report

_SCENES = {"train": 1536, "val": 96, "test": 192}
_MARKER = ".capblocks-demo"
# Each part of it is checked again, by its own content, before it is replaced.
_DEMO = Kind("a demo", lambda folder: (folder / _MARKER).exists(), VISIBLE)


class DemoResult(NamedTuple):
    captions: dict[str, str]
    """Of the held-out scenes, by file name."""
    scenes: dict[str, Scene]
    scores: Scores
    accuracy: float
    """The share of captions that name both objects and their relation correctly."""


def demo(out: str | Path | None = None, *, progress: bool = True) -> DemoResult:
    """Draw scenes, train a ``SceneGraphAoA`` through all three phases, and caption unseen scenes.

    ``out`` is left with ``scenes``, ``data``, ``run``, ``model`` and ``report.html``. Without it
    nothing is kept.
    """
    if out is None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return demo(folder, progress=progress)
    out = Path(out)
    with claimed(out, _DEMO):
        (out / _MARKER).touch()
        scenes = write_scenes(out / "scenes", _SCENES)
        data = prepare(
            out / "scenes" / "captions.csv",
            out / "data",
            images=out / "scenes",
            backbone="shapes",
            progress=progress,
        )
        model = train(
            data,
            out / "run",
            model="scene-graph-aoa",
            preset="tiny",
            xe_epochs=8,
            reward="multi-modal",
            progress=progress,
        )
        model.save_pretrained(out / "model")
        shown = explain_split(model, data, "test", images=out / "scenes", progress=progress)
        captions, scores = write_report(
            shown, out / "report.html", title="Captions of held-out scenes", progress=progress
        )
    assert scores is not None  # every scene has references
    correct = sum(scenes[name].is_described_by(text) for name, text in captions.items())
    return DemoResult(
        captions, {name: scenes[name] for name in captions}, scores, correct / len(captions)
    )
