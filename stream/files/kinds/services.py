"""The JSON with which monitoring services answer a query. A new service is one function and one line in SERVICES."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream.files.arrays import Place
from stream.files.kinds.record_files import count_unused
from stream.files.sources import Source
from stream.formats.base import Cells, Faults, Rows, checked_key
from stream.formats.columns import BAD_DATA, flattened, numbered
from stream.formats.inputs import Input
from stream.formats.native import Native
from stream.formats.prometheus import named_series
from stream.samples import Samples

Json = dict[str, Any]


class Series(NamedTuple):
    name: str | None  # by default the file's
    labels: Json
    points: Any  # pairs of a time and a value
    channel: str = "value"


def _prometheus(item: Json) -> Iterator[Series]:
    yield Series(*named_series(item["metric"]), [item["value"]] if item.get("value") else item["values"])


def _datadog(item: Json) -> Iterator[Series]:
    tags = [*(item.get("scope") or "*").split(","), *(item.get("tag_set") or ())]
    yield Series(item.get("metric"), _datadog_labels(item, tags), item["pointlist"])


def _datadog_v2(item: Json) -> Iterator[Series]:
    for one, values in zip(item["series"], item["values"], strict=True):
        yield Series(None, _datadog_labels(one, one.get("group_tags") or []), zip(item["times"], values, strict=True))


def _datadog_labels(series: Json, tags: list[str]) -> Json:
    labels = {name: text for name, _, text in (tag.partition(":") for tag in tags) if name != "*"}
    # Two queries may ask for the same metric, such as for its mean and its peak.
    return {"query": series.get("query_index") or None, **labels}


def _cloudwatch(item: Json) -> Iterator[Series]:
    yield Series(item.get("Label"), {"id": item.get("Id")}, zip(item["Timestamps"], item["Values"], strict=True))


def _graphite(item: Json) -> Iterator[Series]:
    yield Series(item["target"], {}, [(time, value) for value, time in item["datapoints"]])


def _opentsdb(item: Json) -> Iterator[Series]:
    points = item["dps"]
    yield Series(item["metric"], item.get("tags") or {}, points.items() if isinstance(points, dict) else points)


def _influxdb(item: Json) -> Iterator[Series]:
    for table in item.get("series", ()):
        for at, field in enumerate(table["columns"][1:], 1):
            yield Series(table["name"], table.get("tags") or {}, [(row[0], row[at]) for row in table["values"]], field)


def _azure(item: Json) -> Iterator[Series]:
    for one in item["timeseries"]:
        labels = {label["name"]["value"]: label["value"] for label in one.get("metadatavalues", ())}
        for statistic in ("average", "minimum", "maximum", "total", "count"):
            points = [(point["timeStamp"], point.get(statistic)) for point in one["data"]]
            if any(value is not None for _, value in points):
                yield Series(item["name"]["value"], labels, points, statistic)


def _google(item: Json) -> Iterator[Series]:
    labels = item.get("resource", {}).get("labels", {}) | item["metric"].get("labels", {})
    points = [(point["interval"]["endTime"], *point["value"].values()) for point in item["points"]]
    yield Series(item["metric"].get("type"), labels, points)


def _zabbix(item: Json) -> Iterator[Series]:
    yield Series(None, {"itemid": item["itemid"]}, [(int(item["clock"]), item["value"])])


class Service(NamedTuple):
    title: str
    list_key: str  # under which an answer lists its items
    shape: dict[str, type | tuple[type, ...]]  # what an item has that tells the service
    series: Callable[[Json], Iterator[Series]]
    has_text: bool = False  # among its values


SERVICES = [
    Service("Prometheus", "result", {"metric": dict, "values": list}, _prometheus),
    Service("Prometheus", "result", {"metric": dict, "value": list}, _prometheus),
    Service("Datadog", "series", {"pointlist": list}, _datadog),
    Service("Datadog", "", {"series": list, "times": list, "values": list}, _datadog_v2),
    Service("CloudWatch", "MetricDataResults", {"Id": str, "Timestamps": list, "Values": list}, _cloudwatch),
    Service("Graphite", "", {"target": str, "datapoints": list}, _graphite),
    Service("OpenTSDB", "", {"metric": str, "dps": (dict, list)}, _opentsdb),
    Service("InfluxDB", "results", {"statement_id": int, "series": list}, _influxdb, has_text=True),
    Service("Azure Monitor", "value", {"name": dict, "timeseries": list}, _azure),
    Service("Google Cloud Monitoring", "timeSeries", {"metric": dict, "points": list}, _google),
    Service("Zabbix", "result", {"itemid": str, "clock": str, "value": str}, _zabbix, has_text=True),
]
LIST_KEYS = {service.list_key for service in SERVICES}


def is_series(document: Mapping[str, Any]) -> bool:
    """Whether a document has the keys of a lone item, without the answer around it."""
    return any(document.keys() >= service.shape.keys() for service in SERVICES)


def service_of(answer: Any) -> Service | None:
    for service in SERVICES:
        for item in _items(answer, service.list_key)[:1]:
            if isinstance(item, dict) and all(isinstance(item.get(key), kind) for key, kind in service.shape.items()):
                return service
    return None


def _items(answer: Any, list_key: str) -> list[Any]:
    """Of a whole answer, as one page of several is; of its list; or of a lone item."""
    if isinstance(answer, dict):
        if isinstance(answer.get("data"), dict):
            answer = answer["data"]
        if answer.get("type") == "timeseries_response":
            answer = answer.get("attributes") or {}
        if isinstance(answer, dict) and isinstance(answer.get(list_key), list):
            return answer[list_key]
    return answer if isinstance(answer, list) else [answer]


class Answers:
    def __init__(self, source: Source, service: Service) -> None:
        if source.want_labels:
            raise source.error("only a table can have a column of labels")
        source.describe(f"read as {service.title} query results")
        self.source, self.service, self.checker = source, service, Native(Input())
        self.checker.needs_a_value = not service.has_text

    def samples(self, answers: list[Any], place: Place) -> Samples:
        found: list[tuple[int, Any, str, list[Any]]] = []
        for index, answer in enumerate(answers):
            try:
                found += [(index, *checked) for checked in self._checked(answer)]
            except (LookupError, TypeError, AttributeError, *BAD_DATA) as error:
                problem = f"it lacks {error}" if type(error) is KeyError else str(error)[:200]
                self.source.refuse(f"this is not a series as {self.service.title} sends it: {problem}", place(index))
        points, counts = flattened([points for *_, points in found])
        owner, faults = np.repeat(np.arange(len(found)), counts), Faults()
        channels, channel = numbered(channel for _, _, channel, _ in found)
        record, keys = np.array([index for index, *_ in found], int), [key for _, key, *_ in found]
        cells = Cells([value for _, value in points], (channels, channel[owner]))
        rows = Rows(record[owner], map(keys.__getitem__, owner.tolist()), [time for time, _ in points], cells)
        samples = self.checker.check(rows, np.full(len(answers), -1), faults)
        if faults:
            self.source.refuse(faults[0][1].reason, place(faults[0][0]), len(faults))
        count_unused(self.source, self.checker, samples)
        return samples

    def _checked(self, answer: Any) -> Iterator[tuple[Any, str, list[Any]]]:
        for item in _items(answer, self.service.list_key):
            for name, labels, points, channel in self.service.series(item):
                key = checked_key(str(name or self.source.options.name or self.source.name), labels)
                pairs = msgspec.convert(list(points), list[tuple[float | str, float | bool | str | None]])
                yield key, str(channel), pairs
