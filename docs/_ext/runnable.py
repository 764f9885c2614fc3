"""Makes the doctest builder run every example: in pages, in docstrings and in the README."""

import doctest
import re
from pathlib import Path

from docutils import nodes

README = Path(__file__).parents[2] / "README.md"
ANY_OUTPUT = {doctest.ELLIPSIS: True, doctest.NORMALIZE_WHITESPACE: True}


def _hidden_test(code, group):
    return [
        nodes.comment(code, code, testnodetype="testcode", groups=[group]),
        nodes.comment("...", "...", testnodetype="testoutput", groups=[group], options=ANY_OUTPUT),
    ]


def run_python_blocks(app, doctree):
    """A page's blocks share one namespace, and may print anything. Included files have tests."""
    for block in list(doctree.findall(nodes.literal_block)):
        if block.get("language") == "python" and not {"source", "testnodetype"} & {
            *block.attributes
        }:
            code, output = _hidden_test(block.astext(), "page")
            code.source, code.line = block.source, block.line
            doctree += [code, output]
    if app.env.docname == app.config.root_doc:
        app.env.note_dependency(README)
        for code in re.findall(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL):
            doctree += _hidden_test(code, "README")


def lend_module_names(app, what, name, member, options, lines):
    """A docstring's example sees its module's names, as it does under ``doctest`` itself."""
    if any(line.lstrip().startswith(">>>") for line in lines):
        group = app.config.doctest_test_doctest_blocks
        names = f"from {member.__module__} import *"
        lines[:0] = [f".. testcode:: {group}", "   :hide:", "", f"   {names}", ""]


def setup(app):
    app.connect("doctree-read", run_python_blocks)
    app.connect("autodoc-process-docstring", lend_module_names, priority=900)
    return {"parallel_read_safe": True}
