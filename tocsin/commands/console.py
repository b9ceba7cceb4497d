"""What commands tell the user while they work. It goes to standard error, and users' text is never taken for markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

status = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Control characters in a series' name must not drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def note(text: str) -> None:
    status.print(printable(text), style="dim")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the share that is done."""
    with Progress(console=status, transient=True, disable=not status.is_terminal) as bar:
        task = bar.add_task(title, total=1)
        yield lambda done: bar.update(task, completed=done)
