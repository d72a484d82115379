"""The Jinja set-up that all reports share, and the rendering of terminal text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hangscope._report import filters, phrases
from hangscope._text import printable


def make_environment(**escaping: Any) -> Environment:
    environment = Environment(
        loader=PackageLoader("hangscope.templates", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **escaping,
    )
    environment.filters.update(phrases.FILTERS | filters.FILTERS)
    return environment


@cache
def _environment() -> Environment:
    return make_environment(keep_trailing_newline=True, finalize=printable)


def compile_templates(*templates: str) -> None:
    for template in templates:
        _environment().get_template(template)


def render_text(template: str, /, **context: object) -> str:
    """Every interpolated value comes out as one inert line."""
    return _environment().get_template(template).render(context)
