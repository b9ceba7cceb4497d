NEEDS_TORCH = "needs torch, which is not installed: run `make install`"


class TocsinError(Exception):
    """A fault that the user can mend. The message names the cause and is shown without a traceback."""
