"""The manual covers the code. `make docs` runs its examples, by a means that is tested here."""

import doctest
import io
import re
from pathlib import Path

import pytest
from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

from benchmarks import report
from docs._ext import diagrams, public_api
from tests.blocks.batches import Batch
from tests.blocks.cases import each
from tests.blocks.registry import BLOCK_VARIANTS, BLOCKS

DOCS = Path(__file__).parents[1] / "docs"


def build(source, out, builder):
    """With the manual's settings."""
    with docutils_namespace():
        app = Sphinx(source, DOCS, out, out / "trees", builder, status=None, warning=io.StringIO())
        app.build()
    return app


def test_every_public_name_is_described(tmp_path):
    env = build(DOCS, tmp_path, "dummy").env
    entries = (e for page in env.found_docs for e in env.get_doctree(page).findall(addnodes.desc))
    described = {
        name
        for entry in entries
        # Python gives a named tuple or a dataclass its signature for a docstring.
        if any(isinstance(part, nodes.paragraph) for part in entry[-1])
        and not re.match(r"\w+\(", entry[-1].astext())
        for name in entry[0]["ids"]
    }
    found = [member for name, member in public_api.public_names().items() if name in described]
    missing = [
        f"{module.__name__}.{name}"
        for module in public_api.public_modules()
        for name in module.__all__
        if not any(getattr(module, name) is member for member in found)
    ]
    assert {"capblocks.AoABlock", "capblocks.ops.masked_mean"} <= described
    assert not missing


def test_the_python_blocks_of_any_page_are_run(tmp_path, monkeypatch):
    # Sphinx replaces this for good, which would break the doctests that pytest runs later.
    monkeypatch.setattr(doctest, "compile", compile, raising=False)
    (source := tmp_path / "source").mkdir()
    blocks = ["x = 1\nprint(x)", "assert x == 1", "assert x == 2"]
    (source / "index.md").write_text("".join(f"```python\n{code}\n```\n" for code in blocks))
    app = build(source, tmp_path / "out", "doctest")
    assert (app.builder.total_failures, app.statuscode) == (1, 1)
    assert "assert x == 2" in (tmp_path / "out/output.txt").read_text()
    assert app.builder.total_tries > len(blocks)  # the README's too


@each(BLOCKS)
def test_a_blocks_diagrams_show_its_submodules(case):
    page = (DOCS / f"blocks/{case.kind.__name__}.md").read_text("utf-8")
    drawings = map(diagrams.parse, re.findall(r"```{diagram}\n(.*?)```", page, re.DOTALL))
    drawn = {box.name[1:] for boxes, _ in drawings for box in boxes if box.name.startswith(".")}
    blocks = [v.construct(Batch()) for v in [case, *BLOCK_VARIANTS] if v.kind is case.kind]
    assert drawn == {name.split(".")[0] for b in blocks for name, _ in b.named_parameters()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\nc\n\na > b\na > c", "no clear way from 'a' to 'c'"),
        ("a\nb\n\nb > a", "no clear way from 'b' to 'a'"),
        ("a | b\n\na > c", r"\['b', 'c'\] must each have a box and an arrow"),
        ("a | a\n\na > a", "two boxes are named 'a'"),
    ],
)
def test_a_diagram_that_would_mislead_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        diagrams.parse(text)


@pytest.mark.parametrize("path", report.PAGES, ids=lambda path: path.name)
def test_the_performance_tables_are_made_from_the_results(path):
    page = path.read_text("utf-8")
    assert "<!-- table: " in page
    assert report.rendered(page, report.load()) == page
