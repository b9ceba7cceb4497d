class TocsinError(Exception):
    """A fault that the user can mend. The message names the cause and is shown without a traceback."""
