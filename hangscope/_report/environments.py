"""The Jinja set-up that all reports share."""

from functools import cache
from types import CodeType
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
def text_environment() -> Environment:
    return make_environment(keep_trailing_newline=True, finalize=printable)


def code_of(template: str) -> CodeType:
    environment = text_environment()
    assert environment.loader
    source, filename, _ = environment.loader.get_source(environment, template)
    return environment.compile(source, template, filename)
