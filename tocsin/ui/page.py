"""The page's files, for the server and for the report."""

from importlib.resources import files
from string import Template

# Whatever got into the page, it could run no script of its own and reach no other host.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
# In the order in which they load. They share one scope, with `source` and page.js.
_MODULES = (
    *("dom", "words", "clock", "address", "states", "header", "lists", "actions"),
    *("scales", "plot", "pointer", "spans", "charts", "incident", "series", "provenance"),
)


def _text(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


def scripts(source: str) -> str:
    """All as one. `source` is the file that provides the data."""
    names = [*(f"{module}.js" for module in _MODULES), source, "page.js"]
    return '"use strict";\n' + "\n".join(map(_text, names))


def page(head: str, tail: str) -> str:
    return Template(_text("page.html")).substitute(head=head, style=_text("page.css"), tail=tail)
