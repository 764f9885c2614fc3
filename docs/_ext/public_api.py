"""A directive that documents each name in any ``__all__``, unless a page already does."""

import inspect
import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from sphinx.util.docutils import SphinxDirective

import capblocks

PACKAGE = Path(capblocks.__file__).parent


def public_modules():
    """Those that have an ``__all__`` and no leading underscore, outermost first."""
    paths = [path for path in PACKAGE.rglob("*.py") if "__all__" in path.read_text("utf-8")]
    parts = [path.relative_to(PACKAGE.parent).with_suffix("").parts for path in paths]
    names = sorted(".".join(each).removesuffix(".__init__") for each in parts)
    names.sort(key=lambda name: name.count("."))
    modules = (import_module(name) for name in names if "._" not in name)
    return [module for module in modules if hasattr(module, "__all__")]


def public_names():
    """Each public object, by the shortest name that reaches it."""
    found = {}
    for module in public_modules():
        for name in module.__all__:
            member = getattr(module, name)
            found.setdefault((name, id(member)), (f"{module.__name__}.{name}", member))
    return dict(found.values())


def _kind(member):
    if inspect.isclass(member):
        return "exception" if issubclass(member, Exception) else "class"
    return "function" if inspect.isroutine(member) else "data"


def _layer(name, member):
    """The part of the package that defines it, such as ``capblocks.losses``."""
    home = name if _kind(member) == "data" else member.__module__
    return ".".join(home.split(".")[:2])


class PublicApi(SphinxDirective):
    """One section a layer. Each line of content places and names one: ``layer: Title``."""

    has_content = True

    def run(self):
        self.env.note_reread()
        pages = (self.env.doc2path(name).read_text("utf-8") for name in self.env.found_docs)
        placed = set(re.findall(r"\.\. auto\w+:: ([\w.]+)", "\n".join(pages)))
        titles = dict(f"capblocks.{line}".split(": ") for line in self.content)
        layers = defaultdict(list, {layer: [] for layer in titles})
        for name, member in public_names().items():
            if name not in placed:
                layers[_layer(name, member)].append(f".. auto{_kind(member)}:: {name}")
        sections = [
            "\n".join([f"## {titles.get(layer, layer)}", "```{eval-rst}", *entries, "```"])
            for layer, entries in layers.items()
            if entries
        ]
        return self.parse_text_to_nodes("\n\n".join(sections), allow_section_headings=True)


def drop_builtin_docstring(app, what, name, member, options, lines):
    """Autodoc would describe a constant with the docstring of ``int`` or ``dict``."""
    if what == "data" and lines[:1] == (type(member).__doc__ or "").splitlines()[:1]:
        lines.clear()


def setup(app):
    app.connect("autodoc-process-docstring", drop_builtin_docstring, priority=100)
    app.add_directive("public-api", PublicApi)
    return {"parallel_read_safe": True}
