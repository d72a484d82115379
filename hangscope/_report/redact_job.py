"""Redacts what a job's logs, stacks and Flight Recorder dumps said of its ranks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from hangscope._read.bundle_job import with_standings
from hangscope._read.job.facts import Call, Frame, RankFacts, Sign, Stack, Standing
from hangscope._report.redact import without_arguments
from hangscope._report.redact_text import Redactor


def learn_facts(redactor: Redactor, facts: list[RankFacts]) -> None:
    for each in facts:
        redactor.learn("host", each.host)
    for text in dict.fromkeys(text for each in facts for text in _texts(each)):
        redactor.learn_from(text)


def _texts(facts: RankFacts) -> Iterator[str]:
    standings = (standing for record in facts.records.values() for standing in record.standings.values())
    calls = [call for standing in standings for call in (*standing.pending, *standing.recent)]
    yield from facts.sources
    yield from (sign.text for sign in facts.signs)
    holders: list[Stack | Sign | Call] = [*facts.stacks, *facts.signs, *calls]
    for holder in holders:
        yield from (frame.file for frame in holder.frames if frame.file)


class FactsRedactor:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._text = cache(redactor.text)
        self._frames = cache(self._redact_frames)  # ranks repeat each other

    def redact(self, facts: RankFacts) -> RankFacts:
        return replace(
            with_standings(facts, self._standing),
            host=facts.host and self._redactor.host(facts.host),
            stacks=[
                stack._replace(frames=self._frames(stack.frames), name=stack.name and self._text(stack.name))
                for stack in facts.stacks
            ],
            signs=[
                sign._replace(text=self._redactor.free_text(sign.text), frames=self._frames(sign.frames))
                for sign in facts.signs
            ],
        )

    def _standing(self, standing: Standing) -> Standing:
        return replace(
            standing,
            description=standing.description and self._text(standing.description),
            pending=tuple(map(self._call, standing.pending)),
            recent=tuple(map(self._call, standing.recent)),
        )

    def _call(self, call: Call) -> Call:
        return call._replace(frames=self._frames(call.frames))

    def _redact_frames(self, frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
        return tuple(
            Frame(self._text(without_arguments(function)), file and self._text(file), line)
            for function, file, line in frames
        )
