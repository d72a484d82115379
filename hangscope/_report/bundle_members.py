"""The files of a bundle that are made for reading."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hangscope._report.bundle_trim import DIGEST, code_of
from hangscope._report.capture import evidence_value
from hangscope._report.html import render_html
from hangscope._report.html_view import environment, overview, shown_captures
from hangscope._report.outlook import outlook, steps
from hangscope._report.states import shown_kernels
from hangscope._report.templating import render_text
from hangscope._report.text import render_report
from hangscope._snapshot.model import Snapshot, Space
from hangscope._text import printable

_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[-+=]|:(?=//)|(?<=www)\.")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_PARAMETER = re.compile(r"c\[0x0\]\[(0x[0-9a-f]+)\]")
_LISTED = re.compile(r"^/\*([0-9a-f]{4,8})\*/ .*", re.MULTILINE)
_WORD = 4


def markdown_text(value: object) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(value).strip()))


def details(document: dict[str, Any], snapshots: list[Snapshot]) -> Iterator[tuple[str, str]]:
    yield "report.html", render_html(document)
    yield "report.txt", render_report(document)
    yield "report.json", json.dumps(document) + "\n"
    for index in shown_captures(document):
        capture = document["captures"][index]
        folder = f"{capture['source']}/" if len(snapshots) > 1 else ""
        findings = [finding for finding in document["findings"] if finding["capture"] == index]
        for name, text in _capture_details(capture, findings, snapshots[index]):
            if text.strip():
                yield folder + name, text


def vendor_report(
    document: dict[str, Any], snapshots: list[Snapshot], names: list[str], contents: dict[str, Any]
) -> str:
    shown, lines = shown_captures(document), overview(document)
    return render_text(
        "bundle/report.md.j2",
        md=markdown_text,
        title=_title(document, shown, lines),
        shown=shown,
        outlooks={index: outlook(document, index) for index in shown},
        steps=steps,
        shown_kernels=shown_kernels,
        environment=environment,
        has_kernel_log=["value" in snapshot.evidence.get("kernel_log", ()) for snapshot in snapshots],
        parameters_of=lambda finding: _parameters_of(finding, snapshots[finding["capture"]]),
        overview=lines,
        names=names,
        contents=contents,
        **document,
    )


def _title(document: dict[str, Any], shown: list[int], overview_lines: list[str]) -> str:
    titles = [finding["title"] for finding in document["findings"] if finding["capture"] in shown[:1]]
    if (document["ranks"] or {}).get("suspects"):
        titles += overview_lines
    return titles[0] if titles else "Suspected CUDA hang, with no cause found"


def _parameters_of(finding: dict[str, Any], snapshot: Snapshot) -> list[tuple[int, int]]:
    """Those that its wait names. One that begins a pointer is read whole."""
    named = {
        int(at, 16) for at in _PARAMETER.findall(f"{finding['facts']['address_from']} {finding['facts']['until']}")
    }
    pointer = (finding["counters"] or {}).get("base_from")
    bank = Space("constant", finding["grid"], 0)
    words = (
        (at, snapshot.read_integer(bank, at, 8 if pointer == f"c[0x0][{at:#x}]" else _WORD)) for at in sorted(named)
    )
    return [(at, word) for at, word in words if word is not None]


def _capture_details(
    capture: dict[str, Any], findings: list[dict[str, Any]], snapshot: Snapshot
) -> Iterator[tuple[str, str]]:
    modules = code_of(snapshot) if any(module.image for module in snapshot.modules) else snapshot.modules
    code = "\n".join(listing.text for module in modules for listing in module.listings)
    yield "kernel.sass", _inert(_LISTED.sub(lambda found: f"{found[0]:<72} // +{int(found[1], 16)}", code))
    yield "kernel-log.txt", _inert(evidence_value(snapshot, "kernel_log", str))
    yield "gpu-state.json", json.dumps({name: capture[name] for name in ("devices", "evidence")}, indent=1) + "\n"
    registers = [
        (thread, {name: value for name, value in values.items() if name != DIGEST})
        for thread, values in sorted(snapshot.lane_registers.items())
    ]
    parameters = [
        (space, address + at, int.from_bytes(data[at : at + _WORD], "little"))
        for space, memory in snapshot.memory.items()
        if space.kind == "constant" and space.bank == 0
        for address, data in memory
        for at in range(0, len(data), _WORD)
    ]
    context = {"capture": capture, "findings": findings, "grids": snapshot.grids}
    context["kernels"] = shown_kernels(capture, findings)
    for name in ("warps.txt", "counters.txt", "parameters.txt", "host-stacks.txt"):
        yield name, render_text(f"bundle/{name}.j2", registers=registers, parameters=parameters, **context)


def _inert(text: str) -> str:
    return "".join(printable(line) + "\n" for line in text.rstrip("\n").split("\n"))
