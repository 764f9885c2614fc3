"""The manual's examples run, and its tables are those of the committed results."""

import re
from pathlib import Path

import pytest

import capblocks
from benchmarks import report

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "docs/composing.md", "docs/data.md", "docs/scoring.md"]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples), page, "exec"), {})


def test_the_reference_lists_every_export():
    listed = re.findall(r":: (\w+)$", (ROOT / "docs/reference.rst").read_text(), re.MULTILINE)
    assert set(capblocks.__all__) - set(listed) == {"__version__"}


def test_the_performance_tables_are_made_from_the_results():
    page = report.PAGE.read_text("utf-8")
    assert report.rendered(page, report.load()) == page
