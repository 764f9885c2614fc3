import sys
from pathlib import Path

from capblocks import __version__

sys.path[:0] = str(Path(__file__).parent / "_ext"), str(Path(__file__).parents[1])

project = "capblocks"
release = __version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.doctest",
    "sphinx.ext.napoleon",
    "diagrams",
    "public_api",
    "runnable",
]
exclude_patterns = ["_build"]
myst_heading_anchors = 2

html_theme = "furo"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["diagrams.css"]
toc_object_entries_show_parents = "hide"

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_custom_sections = ["Shapes"]

doctest_show_successes = False
doctest_test_doctest_blocks = "docstrings"
# Examples write their files to an empty folder.
doctest_global_setup = """
import contextlib as _contextlib, tempfile as _tempfile
_exits = _contextlib.ExitStack()
_exits.enter_context(_contextlib.chdir(_exits.enter_context(_tempfile.TemporaryDirectory())))
"""
doctest_global_cleanup = "_exits.close()"
