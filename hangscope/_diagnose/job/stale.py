"""Dumps that an earlier job left under the same names. PyTorch overwrites only those of ranks that dump again."""

from hangscope._read.job.facts import RankFacts, Sign

# No rank of a job makes its last call this long before another does.
_MOST_SECONDS_APART = 6 * 3600


def without_stale_dumps(found: list[RankFacts]) -> list[RankFacts]:
    """The newest dump says which job is meant. Each that is set aside leaves a sign."""
    times = [_last_call_at(facts) for facts in found]
    if not any(times):
        return found
    latest = max(filter(None, times))
    size = _default_size(found[times.index(latest)])
    kept = []
    for facts, time in zip(found, times, strict=True):
        is_old = time is not None and latest - time > _MOST_SECONDS_APART
        if is_old or (size and _default_size(facts) not in (None, size)):
            kept.append(RankFacts(facts.sources, signs=[Sign("stale", facts.sources[0])], is_process=False))
        else:
            kept.append(facts)
    return kept


def _last_call_at(facts: RankFacts) -> int | None:
    return facts.records["torch"].last_call_at if "torch" in facts.records else None


def _default_size(facts: RankFacts) -> int | None:
    standing = facts.records["torch"].standings.get("0") if "torch" in facts.records else None
    return len(standing.members) if standing and standing.members and standing.description == "default_pg" else None
