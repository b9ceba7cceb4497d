"""The page's files, for the server and for the report."""

from importlib.resources import files
from string import Template

from plotly.offline import get_plotlyjs

# Whatever got into the page, it could run no script of its own and reach no other host. Plotly sets styles inline.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"


def _text(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


def scripts(source: str) -> dict[str, str]:
    """In the order in which they load. `source` is the one that provides the data."""
    return {"plotly.js": get_plotlyjs(), **{name: _text(name) for name in ("dom.js", "charts.js", source, "page.js")}}


def page(head: str, tail: str) -> str:
    return Template(_text("page.html")).substitute(head=head, style=_text("page.css"), tail=tail)
