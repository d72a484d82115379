class HangscopeError(Exception):
    """The work could not be done. `remedy` says what to try, where that is known."""

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.remedy = remedy
