"""A directive that draws a data flow as inline SVG, in the theme's colours.

Its content is a grid of boxes, a blank line, and chains of arrows::

    query: [B, G, D] | features*: [B, N, D]
    .score: softmax  |

    query > .score
    features > .score

A box is ``name: note``. A name with a leading dot is a submodule, and a star marks what is computed
once an image. An arrow joins neighbours in a row, or runs down its first box's column and turns
just above its second. One that would cross a box is an error.
"""

from html import escape
from itertools import pairwise
from typing import NamedTuple

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

WIDTH, HEIGHT = 156, 44
COLUMN, ROW = WIDTH + 26, HEIGHT + 34


class Box(NamedTuple):
    name: str
    note: str
    per_image: bool
    row: int
    column: int

    @property
    def centre(self):
        return (self.column + 0.5) * COLUMN, (self.row + 0.5) * ROW


def parse(text):
    """The boxes, and the arrows as pairs of boxes."""
    grid, chains = text.strip().split("\n\n")
    boxes = {}
    for row, line in enumerate(grid.splitlines()):
        for column, cell in enumerate(line.split("|")):
            label, _, note = (part.strip() for part in cell.partition(":"))
            if (name := label.rstrip("*")) in boxes:
                raise ValueError(f"two boxes are named {name!r}")
            if name:
                boxes[name] = Box(name, note, label.endswith("*"), row, column)
    names = [[name.strip() for name in chain.split(">")] for chain in chains.splitlines()]
    if unmatched := {name for chain in names for name in chain} ^ boxes.keys():
        raise ValueError(f"{sorted(unmatched)} must each have a box and an arrow")
    arrows = [(boxes[start], boxes[end]) for chain in names for start, end in pairwise(chain)]
    for start, end in arrows:
        beside = start.row == end.row and abs(start.column - end.column) == 1
        below = [box.row for box in boxes.values() if box.column == start.column]
        if not beside and (end.row <= start.row or any(start.row < r < end.row for r in below)):
            raise ValueError(f"there is no clear way from {start.name!r} to {end.name!r}")
    return list(boxes.values()), arrows


def _arrow(start, end):
    (x, y), (to_x, to_y) = start.centre, end.centre
    side = (to_x > x) - (to_x < x)
    if start.row == end.row:
        path = f"M{x + side * WIDTH / 2},{y} H{to_x - side * WIDTH / 2}"
        head = f"M{to_x - side * WIDTH / 2},{y} l{-7 * side},-4 v8 z"
    else:
        # Arrows from further away land nearer the edge, and turn sooner, so that they stay apart.
        distance = abs(end.column - start.column)
        to_x, to_y = to_x - side * (14 + 20 * distance), to_y - HEIGHT / 2
        path = f"M{x},{y + HEIGHT / 2} V{to_y - 10 - 7 * distance} H{to_x} V{to_y}"
        head = f"M{to_x},{to_y} l-4,-7 h8 z"
    return f'<path d="{path}"/><path class="head" d="{head}"/>'


def _box(box, is_inner):
    x, y = box.centre
    kinds = {"layer": box.name.startswith("."), "inner": is_inner, "per-image": box.per_image}
    return (
        f'<g class="{" ".join(kind for kind, applies in kinds.items() if applies)}">'
        f'<rect x="{x - WIDTH / 2}" y="{y - HEIGHT / 2}" width="{WIDTH}" height="{HEIGHT}"/>'
        f'<text x="{x}" y="{y + (-3 if box.note else 5)}">{escape(box.name)}</text>'
        f'<text class="note" x="{x}" y="{y + 14}">{escape(box.note)}</text></g>'
    )


def draw(boxes, arrows):
    starts, ends = map(set, zip(*arrows, strict=True))
    width = COLUMN * (1 + max(box.column for box in boxes))
    height = ROW * (1 + max(box.row for box in boxes))
    spoken = escape("; ".join(f"{start.name} to {end.name}" for start, end in arrows))
    return (
        f'<svg class="diagram" role="img" aria-label="{spoken}" '
        f'width="{width}" viewBox="0 0 {width} {height}">'
        + "".join(_arrow(*arrow) for arrow in arrows)
        + "".join(_box(box, box in starts & ends) for box in boxes)
        + "</svg>"
    )


class Diagram(SphinxDirective):
    has_content = True

    def run(self):
        try:
            return [nodes.raw("", draw(*parse("\n".join(self.content))), format="html")]
        except ValueError as error:
            raise self.error(str(error)) from error


def setup(app):
    app.add_directive("diagram", Diagram)
    return {"parallel_read_safe": True}
