"""Speed and accuracy of the diffusion detectors, without Kafka: `python -m benchmarks.diffusion --help`.

Labelled files hold one series each, with `label` and `split` columns. Times are CPU seconds, or wall seconds on a GPU.
"""

import json
import time
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer

from detectors.base import History
from detectors.model import Model
from detectors.network import load_network, to_tensors
from detectors.registry import settings_of, shipped_model, with_settings
from detectors.runner import Runner
from stream.files.reader import read, read_labels
from stream.replay import histories, replay, samples_of
from stream.settings import Settings
from trainer.evaluation.alerts import GRACE_ROWS
from trainer.evaluation.vus import buffer_rows, vus_pr
from trainer.fit import fit, starting_point
from trainer.multichannel import generate_related

SAMPLERS = {
    "curriculum": {
        "1 step from zeros (default)": {},
        "2 steps from zeros": {"steps": 2},
        "6 steps from zeros": {"steps": 6},
        "6 steps, 4 samples": {"steps": 6, "samples": 4, "start": "noise"},
        "25 steps, 8 samples (paper)": {"steps": 25, "samples": 8, "start": "noise"},
    },
    "tfcid": {
        "1 step from zeros (default)": {},
        "3 steps from zeros": {"steps": 3},
        "50 DDPM steps, 1 sample (paper)": {"sampler": "ddpm", "steps": 50, "start": "noise"},
    },
}
ABLATIONS = {
    "curriculum": {
        "default": {},
        "no curriculum": {"curriculum_share": 0},
        "the paper's curriculum": {"curriculum_share": 2 / 3},
        "no first guesses": {"guided": False},
        "first guesses alone": {"learning_rate": 1e-12, "training_steps": 1},
    },
    "tfcid": {
        "default": {},
        "no frequency stream": {"frequency_layers": 0},
        "adversarial term": {"adversarial_weight": 1},
        "unconditional": {"unconditional": True},
    },
}
# Training rows that are replayed before a subset of the test rows.
LEAD_IN_ROWS = 300
# The default sensitivity, and one that catches enough incidents for a share to mean something.
BUDGETS = (0.25, 7)

app = typer.Typer(help=__doc__, add_completion=False)
clock = time.perf_counter if torch.cuda.is_available() else time.process_time
runner = cache(Runner)
Models = Annotated[Path, typer.Option(help="Trained models are kept here, as DETECTOR-FOLDER-SERIES, and used again.")]
TestRows = Annotated[int | None, typer.Option(help="Score only this many test rows of each file.")]


def rows_of(history: History, start: int, end: int | None) -> History:
    return history._replace(time_ms=history.time_ms[start:end], values=history.values[start:end])


class Run(NamedTuple):
    score: np.ndarray
    fired: list
    seconds: float


def run(history: History, model: Model, **settings: float) -> Run:
    samples, began = samples_of([history]), clock()
    outputs = list(replay([samples], Settings(**settings), model, runner()))
    seconds = clock() - began
    fired = [a for output in outputs for a in output.alerts if a.state == "firing" and a.kind == "anomaly"]
    return Run(np.concatenate([part.score for output in outputs for part in output.scores]), fired, seconds)


class Case:
    def __init__(self, file: Path, test_rows: int | None = None) -> None:
        self.file, (whole,) = file, histories(read([file]), Settings())
        _, label, is_test = read_labels([file])[whole.key]
        split = int(is_test.argmax())
        self.train, self.buffer = rows_of(whole, 0, split), buffer_rows(whole.values[:, 0])
        self.label = label[split:][:test_rows]
        self.replayed = rows_of(whole, max(split - LEAD_IN_ROWS, 0), split + test_rows) if test_rows else whole

    def model(self, detector: str, models: Path) -> Model:
        folder = models / f"{detector}-{self.file.parent.name}-{self.file.stem}"
        if not folder.exists():
            settings = settings_of(detector, {})
            fit([self.train], detector, settings, start=starting_point(detector, settings)).save(folder)
        return Model.load(folder)

    def measure(self, model: Model) -> tuple[float, float]:
        """VUS-PR, and samples per second."""
        result = run(self.replayed, model)
        area = vus_pr(self.label, result.score[-len(self.label) :], self.buffer)
        return area, len(result.score) / result.seconds


def cases_of(files: list[Path], test_rows: int | None) -> list[Case]:
    cases = [case for file in files if (case := Case(file, test_rows)).label.any()]
    print("With an incident in the scored rows:", ", ".join(case.file.stem for case in cases))
    run(rows_of(cases[0].train, 0, 200), shipped_model("curriculum"))  # compiles
    return cases


def held_out_error(model: Model, history: History) -> float:
    """The mean absolute error of imputing the latest part of a history, in squashed units."""
    network, rng = load_network(model), np.random.default_rng(0)
    dataset = network.dataset([history], [history])
    with torch.no_grad():
        batches = (to_tensors(dataset.draw(rng, True, 1), torch.device("cpu")) for _ in range(24))
        return float(np.mean([network.loss(batch, 1).item() for batch in batches]))


def forest_seconds(history: History) -> float:
    from krcf import RandomCutForest

    options = {"dimensions": len(history.channels), "shingle_size": 1, "num_trees": 50, "sample_size": 256}
    forest, rows = RandomCutForest(options), np.nan_to_num(history.values).tolist()
    began = time.process_time()
    for row in rows:
        forest.score(row)
        forest.update(row)
    return time.process_time() - began


@app.command()
def speed(files: Annotated[list[Path] | None, typer.Argument()] = None, rows: int = 10_000) -> None:
    """Both detectors beside Random Cut Forest, on the files or else on a generated series of 32 or more channels."""
    if files:
        scored = [rows_of(history, 0, rows) for history in histories(read(files), Settings())]
    else:
        candidates = (generate_related(np.random.default_rng(seed), rows) for seed in range(100))
        scored = [next(history for history in candidates if len(history.channels) >= 32)]
    models = {name: shipped_model(name) for name in ("curriculum", "tfcid")}
    seconds = dict.fromkeys(["krcf", *models], 0.0)
    for model in models.values():
        run(rows_of(scored[0], 0, 2500), model)  # compiles, and captures graphs
    for history in scored:
        seconds["krcf"] += forest_seconds(history)
        for name, model in models.items():
            seconds[name] += run(history, model).seconds
    print(f"On {runner().device}\n| detector | samples/s | against krcf |\n|---|---|---|")
    for name, spent in seconds.items():
        print(f"| {name} | {sum(len(h.time_ms) for h in scored) / spent:,.0f} | {seconds['krcf'] / spent:.2f} |")


@app.command()
def samplers(files: list[Path], models: Models, detector: str = "curriculum", test_rows: TestRows = None) -> None:
    """Speed against accuracy, on the same weights."""
    cases = cases_of(files, test_rows)
    trained = [case.model(detector, models) for case in cases]
    print("| sampler | VUS-PR | samples/s |\n|---|---|---|")
    for name, changes in SAMPLERS[detector].items():
        results = [case.measure(with_settings(model, changes)) for case, model in zip(cases, trained, strict=True)]
        area, rate = np.mean(results, axis=0)
        print(f"| {name} | {area:.3f} | {rate:,.0f} |", flush=True)


@app.command()
def ablations(files: list[Path], detector: str = "curriculum", steps: int = 800, test_rows: TestRows = None) -> None:
    """Each part on and off, trained from nothing for the same number of steps."""
    cases = cases_of(files, test_rows)
    print("| variant | VUS-PR | held-out error |\n|---|---|---|")
    for name, changes in ABLATIONS[detector].items():
        settings, results = settings_of(detector, {"training_steps": steps} | changes), []
        for case in cases:
            model = fit([case.train], detector, settings, start=None)
            results.append((case.measure(model)[0], held_out_error(model, case.train)))
        area, error = np.mean(results, axis=0)
        print(f"| {name} | {area:.3f} | {error:.4f} |", flush=True)


@app.command()
def culprits(files: list[Path], truth: Path, models: Models, detector: str = "curriculum") -> None:
    """How often an incident's first alert blames a true culprit first.

    TRUTH is JSON: for each series a list of `start` and `end`, counted in test rows, and `channels`.
    """
    incidents, cases = json.loads(truth.read_text()), cases_of(files, None)
    print("| false alerts a week | caught | a true culprit first | chance |\n|---|---|---|---|")
    for budget in BUDGETS:
        right, chance = [], []
        for case in cases:
            history = case.replayed
            fired = run(history, case.model(detector, models), false_alerts_per_week=budget).fired
            rows = np.searchsorted(history.time_ms, [a.started_at for a in fired]) - len(case.train.time_ms)
            for incident in incidents[case.file.stem]:
                near = (rows >= incident["start"] - GRACE_ROWS) & (rows < incident["end"] + GRACE_ROWS)
                if near.any():
                    right.append(fired[near.argmax()].channels[0].channel in incident["channels"])
                    chance.append(len(incident["channels"]) / len(history.channels))
        print(f"| {budget} | {len(right)} | {sum(right)} ({np.mean(right):.0%}) | {np.mean(chance):.0%} |", flush=True)


if __name__ == "__main__":
    app()
