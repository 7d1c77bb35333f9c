"""A view as HTML. Every value is escaped, and nothing is loaded from the network."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from captures.output.sections import View, text_of
from captures.output.text import safe
from tachograph.render import geometry, tables

REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'"


def html(view: View, **options: Any) -> str:
    return "".join(html_pieces(view, **options))


def html_pieces(view: View, *, is_live: bool = False, template: str = "view.html", **others: Any) -> Iterator[str]:
    """A live page is the monitor's, and keeps itself up to date."""
    palette = geometry.Palette(view.backends)
    return _environment().get_template(template).generate(view=view, is_live=is_live, palette=palette, **others)


def fragment(template: str, **values: Any) -> Markup:
    """A part of one of the monitor's pages."""
    return Markup(_environment().get_template(template).render(is_live=True, **values))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tachograph.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) or not isinstance(value, str) else safe(value),
    )
    environment.filters |= {"kind": lambda value: type(value).__name__, "text": text_of}
    environment.filters["colour"] = geometry.colour_class
    for name, sheet in {"styles": "style.css", "monitor_styles": "monitor.css"}.items():
        environment.globals[name] = Markup(files("tachograph.render").joinpath("static", sheet).read_text("utf-8"))
    environment.globals |= {"geometry": geometry, "tables": tables, "palette": geometry.Palette()}
    environment.globals |= {"zip": zip, "report_policy": REPORT_POLICY}
    return environment
