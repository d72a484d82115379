"""The Jinja environment for terminal text."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from hangscope._report.phrases import FILTERS
from hangscope._text import printable


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("hangscope.templates", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=printable,
    )
    environment.filters.update(FILTERS)
    return environment


def compile_templates(*templates: str) -> None:
    for template in templates:
        _environment().get_template(template)


def render_text(template: str, /, **context: object) -> str:
    """Every interpolated value comes out as one inert line."""
    return _environment().get_template(template).render(context)
