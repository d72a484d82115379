"""Where every thread of a kernel is."""

from collections.abc import Iterator

from hangscope._live.debugger.replies import parse_dim3
from hangscope._live.debugger.session import Session
from hangscope._snapshot.model import WARP_SIZE, Cta, Grid, LaneGroup, flatten, unflatten, volume

_Run = tuple[int, int, int]  # the first thread's number within the grid, how many follow it, and their PC


def read_positions(session: Session, kernel: int, grid: Grid) -> None:
    _, blocks, _, threads = session.ask_all(
        [
            "-gdb-set cuda coalescing off",
            f"-cuda-info-blocks kernel {kernel}",
            "-gdb-set cuda coalescing on",
            f"-cuda-info-threads kernel {kernel}",
        ]
    )
    sms = {parse_dim3(row["blockIdx"]): int(row["sm"]) for row in blocks.rows("current")}
    rows = threads.rows("current")
    runs = list(_contiguous_runs(rows, grid))
    size = volume(grid.block)
    ctas: dict[int, Cta] = {}
    groups: dict[tuple[int, int, int], LaneGroup] = {}
    for first, count, pc in sorted(runs):
        end = first + count
        while first < end:
            number, thread = divmod(first, size)
            warp, lane = divmod(thread, WARP_SIZE)
            lanes = min(end - first, WARP_SIZE - lane, size - thread)
            if number not in ctas:
                index = unflatten(number, grid.size)
                ctas[number] = Cta(index, sms.get(index))
            if (number, warp, pc) not in groups:
                groups[number, warp, pc] = LaneGroup(warp, 0, pc)
                ctas[number].groups.append(groups[number, warp, pc])
            groups[number, warp, pc].lanes |= (1 << lanes) - 1 << lane
            first += lanes
    grid.ctas = list(ctas.values())
    grid.complete = threads.ok and len(runs) == len(rows) and {cta.index for cta in grid.ctas} >= set(sms)


def _contiguous_runs(rows: list[dict[str, str]], grid: Grid) -> Iterator[_Run]:
    """A row whose count is not the distance between its ends has holes, and nothing says where."""
    for row in rows:
        first, last = (
            flatten(parse_dim3(row[f"{end}_blockIdx"]), grid.size) * volume(grid.block)
            + flatten(parse_dim3(row[f"{end}_threadIdx"]), grid.block)
            for end in ("from", "to")
        )
        if last - first + 1 == int(row["count"]):
            yield first, int(row["count"]), int(row.get("virtual_pc") or row["pc"], 16)
