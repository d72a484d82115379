import os
import signal

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    os.environ["XDG_CACHE_HOME"] = str(config.cache.mkdir("xdg"))
    # nohup and & ignore these, and the processes under test would inherit that. They do not inherit a handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
