from detectors.errors import TocsinError
from tocsin.commands.actions import connect
from tocsin.commands.console import note, progress_bar
from tocsin.commands.history_options import History, with_history
from tocsin.commands.options import Bootstrap, Config, Prefix

# Reading and scoring the history takes this share of the time.
LEARNING_SHARE = 0.9


@with_history
def backfill(history: History, bootstrap: Bootstrap = None, prefix: Prefix = None, config: Config = None) -> None:
    """Teach a running deployment its series' history, also after they have gone live. It raises no alert."""
    from tocsin.control.backfill import backfill

    with connect(config, bootstrap, prefix) as remote, progress_bar("teaching") as on_progress:
        chunks = history.read(remote.settings, note, lambda share: on_progress(LEARNING_SHARE * share))
        done = backfill(remote, chunks, lambda share: on_progress(LEARNING_SHARE + (1 - LEARNING_SHARE) * share))
    if not done.series:
        raise TocsinError("the history has no series that the rules in force would score")
    print(f"Taught {done.taught:,} series, from {done.samples:,} samples.")
    if done.unheard:
        print(f"{done.unheard:,} of them have had no live sample. If that is odd, check their names and labels.")
    if done.refused:
        raise TocsinError(f"{done.refused:,} channels found no room: `max_series` or `max_channels` has been reached")
    if done.taught < done.series:
        print(f"{done.series - done.taught:,} series already know that far back, or two weeks.")
