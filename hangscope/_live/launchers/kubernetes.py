"""Reaches the pods that a label selector matches through `kubectl exec`, as the user has configured kubectl."""

import json
from dataclasses import dataclass
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._live.launchers.launcher import NodeTask, Plan, Route, ask, require

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


@dataclass(frozen=True)
class _Pod:
    name: str
    container: str
    problem: str | None  # why nothing can be run in it


@dataclass(frozen=True)
class Kubernetes:
    selector: str
    namespace: str | None = None
    context: str | None = None
    container: str | None = None

    def plan(self, task: NodeTask) -> Plan:
        require("kubectl", "Install it, and check that `kubectl get pods` lists the job's.")
        choices = {"namespace": self.namespace, "context": self.context}
        kubectl = ["kubectl", *(f"--{name}={value}" for name, value in choices.items() if value)]
        plan = Plan([])
        for pod in self._find_pods(kubectl):
            if pod.problem:
                plan.unreachable[pod.name] = pod.problem
                continue
            enter = [*kubectl, "exec", "--stdin", f"--container={pod.container}", pod.name, "--"]
            plan.routes.append(Route([pod.name], [*enter, *task.searching_command(f"--pod={pod.name}")]))
        return plan

    def _find_pods(self, kubectl: list[str]) -> list[_Pod]:
        listing = ask(*kubectl, "get", "pods", f"--selector={self.selector}", "--output=json")
        try:
            pods = [self._describe(pod) for pod in json.loads(listing)["items"]]
        except (ValueError, LookupError, TypeError) as error:
            raise HangscopeError(f"kubectl's list of pods cannot be read ({type(error).__name__}: {error})") from error
        if not pods:
            raise HangscopeError(
                f"no pod matches {self.selector}",
                "`kubectl get pods --show-labels` lists the labels. --namespace and --context look elsewhere.",
            )
        return pods

    def _describe(self, pod: dict[str, Any]) -> _Pod:
        container = self.container or _job_container(pod)
        return _Pod(pod["metadata"]["name"], container, _problem(pod, container))


def _job_container(pod: dict[str, Any]) -> str:
    """The one that has GPUs, or else the one that kubectl would choose."""
    containers = pod["spec"]["containers"]
    for container in containers:
        limits = container.get("resources", {}).get("limits", {})
        if any(name.startswith("nvidia.com/") and count != "0" for name, count in limits.items()):
            return container["name"]
    return pod["metadata"].get("annotations", {}).get(_DEFAULT_CONTAINER, containers[0]["name"])


def _problem(pod: dict[str, Any], container: str) -> str | None:
    status = pod.get("status", {})
    states = {each["name"]: each.get("state", {}) for each in status.get("containerStatuses", [])}
    state = states.get(container, {})
    if ended := state.get("terminated"):
        return f"its container {container} has ended: {ended.get('reason', 'Error')}, status {ended.get('exitCode')}"
    if waiting := state.get("waiting"):
        return f"its container {container} is not running: {waiting.get('reason', 'waiting')}"
    if status.get("phase") != "Running":
        return f"the pod is not running: {status.get('reason') or status.get('phase', 'Unknown')}"
    return None
