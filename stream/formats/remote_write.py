"""The messages of Prometheus remote write 1.0 and 2.0, with the fields that tocsin uses.

What is declared as bytes is parsed only when it is needed, so that a bad label costs only its series.
"""

from enum import IntEnum

from stream.formats.protobuf import declare

# The `proto` parameter of a request's Content-Type.
V1, V2 = "prometheus.WriteRequest", "io.prometheus.write.v2.Request"
GAUGE_HINT = 3  # the `reset_hint` of a histogram that is no running total


class MetricType(IntEnum):
    UNKNOWN = 0
    COUNTER = 1
    GAUGE = 2
    HISTOGRAM = 3
    GAUGEHISTOGRAM = 4
    SUMMARY = 5
    INFO = 6
    STATESET = 7


_MESSAGES = declare(
    Label="string name = 1; string value = 2",
    Sample="double value = 1; int64 timestamp = 2",
    Histogram="uint64 count_int = 1; double count_float = 2; double sum = 3;"
    " int32 reset_hint = 14; int64 timestamp = 15",
    Metadata="int32 type = 1; bytes metric_family_name = 2",
    TimeSeries="repeated bytes labels = 1; repeated Sample samples = 2;"
    " repeated bytes exemplars = 3; repeated Histogram histograms = 4",
    TimeSeriesV2="repeated uint32 labels_refs = 1; repeated Sample samples = 2;"
    " repeated Histogram histograms = 3; repeated bytes exemplars = 4; Metadata metadata = 5",
    # The two versions' requests share no field number, so one class tells which version a body is.
    WriteRequest="repeated TimeSeries timeseries = 1; repeated Metadata metadata = 3;"
    " repeated bytes symbols = 4; repeated TimeSeriesV2 timeseries_v2 = 5",
    # Protobuf merges the repeats of a field that is not declared as repeated. So a request read as this has one series,
    # with the samples of all, and those come out several times faster than series by series.
    Merged="TimeSeries timeseries = 1; TimeSeriesV2 timeseries_v2 = 5",
)
Label, WriteRequest, Merged = _MESSAGES["Label"], _MESSAGES["WriteRequest"], _MESSAGES["Merged"]
