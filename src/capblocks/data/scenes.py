"""Built-in scenes: two coloured shapes, their true scene graph, and five captions."""

import csv
import random
import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from capblocks.files import read_json, write_json
from capblocks.outputs import Kind, check_output

SIZE = 96
COLOURS = {
    "red": (220, 50, 47),
    "green": (60, 160, 70),
    "blue": (38, 110, 220),
    "yellow": (240, 200, 30),
    "purple": (150, 60, 190),
    "black": (30, 30, 30),
}
SHAPES = ("circle", "square", "triangle", "diamond")

_OPPOSITES = {"left of": "right of", "right of": "left of", "above": "below", "below": "above"}
_PHRASES = {
    "left of": ("left of", "to the left of", "on the left side of"),
    "right of": ("right of", "to the right of", "on the right side of"),
    "above": ("above", "over", "higher than"),
    "below": ("below", "under", "lower than"),
}
_SENTENCES = (
    "A {} {} a {}.",
    "A {} is {} a {}.",
    "There is a {} {} a {}.",
    "The {} sits {} the {}.",
    "A picture of a {} {} a {}.",
)
# Most captions start from the left or upper shape. At even odds neither object nor position alone
# says anything of the relation's direction, and a small model stays at chance on it.
_SUBJECT_ODDS = (3, 1)
_OBJECT = f"((?:{'|'.join(COLOURS)}) (?:{'|'.join(SHAPES)}))"


class Scene(NamedTuple):
    """``first`` is ``relation`` ``second``, as in "red circle", "left of", "blue square"."""

    first: str
    relation: str
    second: str

    def graph(self) -> list[tuple[str, str, str]]:
        return [(*self,), (self.second, _OPPOSITES[self.relation], self.first)]

    def is_described_by(self, caption: str) -> bool:
        """Whether the caption names these two objects and no others, in their true relation."""
        parts = re.split(_OBJECT, caption.lower())
        if len(parts) != 5:
            return False
        named = [r for r, phrases in _PHRASES.items() if any(p in parts[2] for p in phrases)]
        return len(named) == 1 and (parts[1], named[0], parts[3]) in self.graph()


def write_scenes(folder: Path, counts: dict[str, int], seed: int = 0) -> dict[str, Scene]:
    """Draw scenes into ``folder``, with ``captions.csv`` and ``scene_graphs.json`` beside them.

    ``counts`` gives each split's size. No arrangement of two objects occurs in two splits.
    """
    rng = random.Random(seed)
    arrangements = [
        Scene(f"{colour} {shape}", relation, f"{other_colour} {other_shape}")
        for colour, shape, relation, other_colour, other_shape in product(
            COLOURS, SHAPES, ("left of", "above"), COLOURS, SHAPES
        )
        if colour != other_colour
    ]
    rng.shuffle(arrangements)
    own_files = "captions.csv", "scene_graphs.json", *(f"{split}-*.png" for split in counts)
    check_output(folder, Kind("a set of scenes", _holds_scenes, own_files))
    folder.mkdir(parents=True, exist_ok=True)
    scenes, photos, rows = {}, {}, [("file_name", "caption", "split")]
    for part, (split, count) in enumerate(counts.items()):
        # Each split after the first keeps a tenth of the arrangements to itself.
        own = [
            s for i, s in enumerate(arrangements) if (i % 10 if i % 10 < len(counts) else 0) == part
        ]
        for number in range(count):
            name, scene = f"{split}-{number:04}.png", own[number % len(own)]
            scenes[name], photos[name] = scene, _draw(scene, rng)
            rows += [(name, _caption(scene, sentence, rng), split) for sentence in _SENTENCES]
    graphs = {name: scene.graph() for name, scene in scenes.items()}
    write_json(folder / "scene_graphs.json", graphs, indent=None)  # first: it marks the folder
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    for name, photo in photos.items():
        photo.save(folder / name, compress_level=1)
    return scenes


def _holds_scenes(folder: Path) -> bool:
    objects = {f"{colour} {shape}" for colour in COLOURS for shape in SHAPES}
    graphs = dict(read_json(folder / "scene_graphs.json"))
    return bool(graphs) and all(graph[0][0] in objects for graph in graphs.values())


def _caption(scene: Scene, sentence: str, rng: random.Random) -> str:
    ((subject, relation, other),) = rng.choices(scene.graph(), _SUBJECT_ODDS)
    return sentence.format(subject, rng.choice(_PHRASES[relation]), other)


def _draw(scene: Scene, rng: random.Random) -> Image.Image:
    photo = Image.new("RGB", (SIZE, SIZE), (rng.randint(235, 255),) * 3)
    pen = ImageDraw.Draw(photo)
    for name, along in (scene.first, rng.randint(20, 28)), (scene.second, rng.randint(68, 76)):
        colour, shape = name.split()
        across, r = rng.randint(34, 62), rng.randint(10, 18)
        x, y = (along, across) if scene.relation == "left of" else (across, along)
        if shape == "circle":
            pen.ellipse((x - r, y - r, x + r, y + r), COLOURS[colour])
            continue
        corners = {
            "square": [(-r, -r), (r, -r), (r, r), (-r, r)],
            "triangle": [(0, -r), (r, r), (-r, r)],
            "diamond": [(0, -r), (r, 0), (0, r), (-r, 0)],
        }[shape]
        pen.polygon([(x + dx, y + dy) for dx, dy in corners], COLOURS[colour])
    return photo
