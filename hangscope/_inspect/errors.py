from hangscope._errors import HangscopeError


class NotCaptured(HangscopeError):
    """The dump does not hold what was asked for. That says nothing of its value."""
