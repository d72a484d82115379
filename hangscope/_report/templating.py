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
        optimized=False,  # each template is rendered about once, so folding its constants costs more than it saves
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


def macro_lines(template: str, macro: str, /, *arguments: object) -> list[str]:
    """For a macro that gives a paragraph a line."""
    text = getattr(_environment().get_template(template).module, macro)(*arguments)
    return [line.strip() for line in text.split("\n") if line.strip()]


def render_text(template: str, /, **context: object) -> str:
    """Every interpolated value comes out as one inert line."""
    return _environment().get_template(template).render(context)
