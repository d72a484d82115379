"""stress.py COUNT [FIRST_SEED]: attaches to the model COUNT times, with a random interruption each time."""

import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from attach.targets import wait_for
from live import model
from live.trial import PATIENCE_SECONDS, Trial

_MOMENTS = ["traced", "starting", "collecting", "attach-ready", "attached", "cleaning"]
_TO_HANGSCOPE = ["SIGKILL", "SIGKILL", "SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"]
_TO_TARGET = ["SIGSTOP", "SIGSTOP SIGCONT", "SIGCONT"]


def interrupt_at_random(folder, seed):
    """Returns what the interruption was, and raises AssertionError if it did harm."""
    chance = random.Random(seed)
    variables = {"STAND_IN_ERROR": "1"} if chance.random() < 0.15 else {}
    with Trial(model.build(folder, *chance.choice(model.SETUPS)), **variables) as trial:
        trial.start_target(chance.choice(["", "timer", "server"]), STAND_IN_REFUSALS=chance.choice("00013"))
        moment, names = chance.choice(_MOMENTS), chance.choice(_TO_HANGSCOPE + _TO_TARGET)
        hangscope = trial.start_attach("--timeout", 30)
        wait_for(lambda: trial.has_reached(moment) or hangscope.poll() is not None)
        for name in names.split():
            time.sleep(chance.expovariate(20))
            if names in _TO_TARGET:
                os.kill(trial.pid, signal.Signals[name])
            elif hangscope.poll() is None:
                os.killpg(hangscope.pid, signal.Signals[name])
        hangscope.wait(PATIENCE_SECONDS)
        if names == "SIGSTOP":  # cuda-gdb's detach may or may not have resumed it
            os.kill(trial.pid, signal.SIGCONT)
        try:
            trial.require_unharmed()
        except AssertionError as error:
            raise AssertionError(f"{trial.built.name}, {names} when {moment}: {error}") from error
    return f"{names} to {'the target' if names in _TO_TARGET else 'hangscope'}"


def main(count, first_seed=0):
    def attempt(seed):
        try:
            return interrupt_at_random(folder, seed)
        except Exception as error:
            print(f"seed {seed}: {error}", flush=True)
            return "harmed"

    with tempfile.TemporaryDirectory(prefix="hangscope-live-") as name, ThreadPoolExecutor(3) as pool:
        folder = Path(name)
        for setup in model.SETUPS:
            model.build(folder, *setup)
        outcomes = Counter(pool.map(attempt, range(first_seed, first_seed + count)))
    for outcome, times in outcomes.most_common():
        print(f"{times:5} {outcome}")
    print(f"{count - outcomes['harmed']} of {count} unharmed")
    return bool(outcomes["harmed"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
