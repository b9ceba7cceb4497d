"""Which model scores each series of an engine, and the detectors' memories."""

from collections.abc import Callable, Iterator

import numpy as np

from detectors.base import Infer, Scorer
from detectors.model import Model, ModelError
from detectors.registry import entry, scorer_class, shipped_model
from detectors.table import Table
from stream.engine.catalog import Catalog


class Serving:
    def __init__(
        self,
        catalog: Catalog,
        series: Table,
        infer: Infer,
        load_model: Callable[[str], Model] | None,
        model: Model | None,
    ) -> None:
        """`series` has the fields `fits` and `checked`. A `model` serves all series."""
        self._catalog, self._series, self._infer = catalog, series, infer
        self._load_model, self._only_model = load_model, model
        self.scorers: dict[str, Scorer] = {}  # by the kind of their state
        self.models: dict[str, Model] = {}  # by group

    def switch(self, group: str, name: str) -> None:
        if self._load_model is not None:
            try:
                self.models[group] = self._load_model(name)
            except ModelError:
                return  # the loader has said why; the current model keeps serving

    def by_model(self, series: np.ndarray) -> Iterator[tuple[Model, np.ndarray]]:
        """Each model in use, with a mask of the entries of `series` that it serves."""
        catalog, served = self._catalog, dict[Model, np.ndarray]()
        policy_of_entry = catalog.series.rows["policy"][series]
        for index in np.unique(policy_of_entry).tolist() if len(catalog.policies) > 1 else [0]:
            policy, mask = catalog.policies[index], policy_of_entry == index
            model = self._only_model or self.models.get(policy.model_group) or shipped_model(policy.detector)
            if model.manifest.channels:
                misfits = mask.copy()
                misfits[mask] = ~self._fits(series[mask], model)
                shipped = shipped_model(model.manifest.detector)
                served[shipped], mask = misfits | served.get(shipped, False), mask & ~misfits
            served[model] = mask | served.get(model, False)
        return ((model, mask) for model, mask in served.items() if mask.any())

    def _fits(self, series: np.ndarray, model: Model) -> np.ndarray:
        """Whether each series has the channels that the model was trained on."""
        rows = self._series.reserve(len(self._catalog.names.series))
        stamp = model.fingerprint + self._catalog.series.rows["width"][series].astype(np.int64)
        for row in np.unique(series[rows["checked"][series] != stamp]).tolist():
            rows["fits"][row] = self._catalog.channels_of(row).keys() >= set(model.manifest.channels)
        rows["checked"][series] = stamp
        return rows["fits"][series]

    def scorer(self, detector: str) -> Scorer:
        kind = entry(detector).state
        if kind not in self.scorers:
            self.scorers[kind] = scorer_class(detector)(self._catalog.names, self._infer)
        return self.scorers[kind]
