"""The rendering of terminal text."""

from functools import cache

from jinja2 import BytecodeCache, Environment
from jinja2.bccache import Bucket

from hangscope._report.environments import text_environment
from hangscope._report.precompile import common_templates, precompiled


class _Precompiled(BytecodeCache):
    def get_cache_key(self, name: str, filename: str | None = None) -> str:
        return name

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.code = precompiled().get(bucket.key)

    def dump_bytecode(self, bucket: Bucket) -> None:
        """Nothing outlasts the process."""


@cache
def _environment() -> Environment:
    return text_environment().overlay(bytecode_cache=_Precompiled())


def load_templates(*, for_text: bool) -> None:
    """Ahead of their use, while nvdisasm runs."""
    for template in common_templates(for_text=for_text):
        _environment().get_template(template)


def macro_lines(template: str, macro: str, /, *arguments: object) -> list[str]:
    """For a macro that gives a paragraph a line."""
    text = getattr(_environment().get_template(template).module, macro)(*arguments)
    return [line.strip() for line in text.split("\n") if line.strip()]


def render_text(template: str, /, **context: object) -> str:
    """Every interpolated value comes out as one inert line."""
    return _environment().get_template(template).render(context)
