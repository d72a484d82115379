"""The report as one page that needs no network."""

import base64
import hashlib
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, TemplateError
from markupsafe import Markup

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._report import html_view
from hangscope._report.environments import make_environment
from hangscope._report.html_listing import marked_code
from hangscope._report.html_map import likely_writers, map_grid, place_xids
from hangscope._report.outlook import outlook, steps
from hangscope._report.states import shown_kernels
from hangscope._text import printable


def write_html(document: dict[str, Any], path: Path) -> None:
    try:
        page = render_html(document)
    except (TemplateError, TypeError, AttributeError) as error:
        raise HangscopeError(f"cannot write {path}: a capture's host evidence is malformed ({error})") from error
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))


def render_html(document: dict[str, Any]) -> str:
    script, shown = _asset("page.js"), html_view.shown_captures(document)
    return (
        _environment()
        .get_template("html/page.html.j2")
        .render(
            style=_asset("page.css"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            shown=shown,
            outlooks={index: outlook(document, index) for index in shown},
            overview=html_view.overview(document),
            steps=steps,
            shown_kernels=shown_kernels,
            marked_code=marked_code,
            likely_writers=likely_writers,
            environment=html_view.environment,
            map_grid=map_grid,
            place_xids=place_xids,
            **document,
        )
    )


def _asset(name: str) -> Markup:
    return Markup((resources.files("hangscope.templates") / "html" / name).read_text("utf-8"))


@cache
def _environment() -> Environment:
    return make_environment(
        autoescape=True, finalize=lambda value: value if isinstance(value, Markup) else printable(value)
    )
