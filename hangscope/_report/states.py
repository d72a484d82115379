"""The state that a reader is shown for a CTA, which claims no more than the findings do."""

from typing import Any


def is_unanalysed(layout: dict[str, Any]) -> bool:
    return any(group["state"] == "unknown" for group in layout["threads"])


def shown_kernels(capture: dict[str, Any], findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The capture's kernels, with two more states among their layouts: `possible` and `unanalysed`."""
    return [
        _as_shown(kernel, [finding for finding in findings if finding["grid"] == number])
        for number, kernel in enumerate(capture["kernels"])
    ]


def _as_shown(kernel: dict[str, Any], findings: list[dict[str, Any]]) -> dict[str, Any]:
    surest_last = sorted(findings, key=lambda finding: finding["certainty"] != "possible")
    state_of = {tuple(cta): _state_by(finding) for finding in surest_last for cta in finding["ctas"]}
    # A later capture can clear a wait that its own layout calls stuck.
    otherwise = _state_by(surest_last[-1]) if findings else "waiting"
    layouts = []
    for layout in kernel["layouts"]:
        if layout["state"] != "stuck":
            layouts.append(layout | {"state": "unanalysed"} if is_unanalysed(layout) else layout)
            continue
        by_state: dict[str, list[list[int]]] = {}
        for cta in layout["ctas"]:
            by_state.setdefault(state_of.get(tuple(cta), otherwise), []).append(cta)
        layouts += [layout | {"state": state, "ctas": ctas} for state, ctas in by_state.items()]
    return kernel | {"layouts": layouts}


def _state_by(finding: dict[str, Any]) -> str:
    return "possible" if finding["certainty"] == "possible" else "stuck"
