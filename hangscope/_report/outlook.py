"""What goes with a capture's verdict in the text, the page and the bundle: what to do, and what could not be seen."""

from dataclasses import dataclass
from typing import Any

from hangscope._report.main_thread import MainThread, main_thread
from hangscope._report.states import is_unanalysed
from hangscope._report.templating import macro_lines

_MOST_RELATED, _MOST_DOUBTFUL = 4, 2


@dataclass(frozen=True)
class Outlook:
    """Sentences about one capture, beside those of its findings."""

    headline: str  # the verdict where there is no finding, and empty otherwise
    why: list[str]
    related: list[str]  # from the kernel log
    advice: list[str]
    blind_spots: list[str]
    next_steps: list[str]
    key: list[str]  # the terms that a newcomer needs


@dataclass(frozen=True)
class _Situation:
    """What templates/outlook.j2 chooses its sentences by."""

    capture: dict[str, Any]
    findings: list[dict[str, Any]]
    outcome: str
    moved: bool | None  # since an earlier capture, if there is one to compare with
    is_alone: bool  # no other rank was captured
    is_open: bool  # nothing in the whole report names a cause or a suspect
    xids: list[dict[str, Any]]
    unanalysed: list[dict[str, Any]]  # the kernels that run such code
    unanalysed_peers: list[str]  # the other ranks' captures that have such kernels
    main_thread: MainThread | None  # where there is no kernel, cause or suspect to speak of


def outlook(document: dict[str, Any], index: int) -> Outlook:
    capture = document["captures"][index]
    findings = [finding for finding in document["findings"] if finding["capture"] == index]
    step = next((step for step in document["progress"] if step["later"] == index), None)
    moved = step["moved"] if step else None
    unanalysed = [kernel for kernel in capture["kernels"] if _has_unanalysed_code(kernel)]
    outcome = "found" if findings else _outcome_without_kernel(capture) or _outcome(capture, bool(unanalysed), moved)
    ranks = document["ranks"] or {}
    is_open = not document["findings"] and not ranks.get("suspects")
    peers = _unanalysed_peers(document, index)
    earlier = document["captures"][step["earlier"]] if step else None
    main = main_thread(capture, earlier) if is_open and not capture["kernels"] else None
    situation = _Situation(
        capture, findings, outcome, moved, not ranks, is_open, _bearing(capture), unanalysed, peers, main
    )

    def said(macro: str) -> list[str]:
        return macro_lines("outlook.j2", macro, situation)

    def said_of_the_host(macro: str) -> list[str]:
        return [] if findings else macro_lines("host_wait.j2", macro, capture)

    return Outlook(
        headline="".join(said("headline")),
        why=said("loops") + said("main_thread") + said_of_the_host("host_why"),
        related=said("related"),
        advice=said("advice") + said_of_the_host("host_advice"),
        blind_spots=said("blind_spots"),
        next_steps=said("next_steps"),
        key=said("key"),
    )


def steps(around: Outlook, findings: list[dict[str, Any]]) -> list[tuple[str, list[str]]]:
    """The sections between the verdict and the evidence, under their headings."""
    advice = dict.fromkeys([*(paragraph for finding in findings for paragraph in finding["advice"]), *around.advice])
    sections = {
        "What to try": list(advice),
        "What this capture cannot show": around.blind_spots,
        "What to capture next": around.next_steps,
    }
    return [(heading, paragraphs) for heading, paragraphs in sections.items() if paragraphs]


def _outcome_without_kernel(capture: dict[str, Any]) -> str | None:
    if capture["gpu_state"] == "no-cuda":
        return "no-cuda"
    if capture["spin_loops"]:
        return "loop-alone"
    if capture["gpu_state"] == "unknown":
        return "not-captured"
    return None if capture["kernels"] else "no-kernel"


def _outcome(capture: dict[str, Any], has_unanalysed_code: bool, moved: bool | None) -> str:
    """Only "working" is a clean bill of health."""
    if any(xid["relation"] == "related" for xid in capture["xids"]):
        return "gpu-error"
    if has_unanalysed_code:
        return "unanalysed"
    if capture["warnings"] or not all(kernel["complete"] for kernel in capture["kernels"]):
        return "incomplete"
    if moved is False:
        return "standstill"
    if any(xid["relation"] == "unknown" for xid in capture["xids"]):
        return "doubtful-error"
    return "looping" if any(kernel["loops"] for kernel in capture["kernels"]) else "working"


def _has_unanalysed_code(kernel: dict[str, Any]) -> bool:
    return bool(kernel["code_problem"] or kernel["unanalysed_warps"]) or any(map(is_unanalysed, kernel["layouts"]))


def _unanalysed_peers(document: dict[str, Any], index: int) -> list[str]:
    """A report shows one capture of each group of ranks, which must not vouch for the rest."""
    groups = document["ranks"]["groups"] if document["ranks"] else []
    peers = (document["captures"][other] for group in groups for other in group["captures"] if other != index)
    return [peer["source"] for peer in peers if any(map(_has_unanalysed_code, peer["kernels"]))]


def _bearing(capture: dict[str, Any]) -> list[dict[str, Any]]:
    """The first of each kind of related Xid, as later ones follow from it. Failing those, the last that may be."""
    related: dict[object, dict[str, Any]] = {}
    for xid in capture["xids"]:
        if xid["relation"] == "related":
            related.setdefault((xid["code"], xid["name"]), xid)
    doubtful = {(xid["code"], xid["name"]): xid for xid in capture["xids"] if xid["relation"] == "unknown"}
    return list(related.values())[:_MOST_RELATED] or list(doubtful.values())[-_MOST_DOUBTFUL:]
