"""CPU time and peak memory of reading and writing files: `python -m benchmarks.files [ROWS]`."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SERIES = 100


def write_inputs(folder: Path, rows: int) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    seconds = 1_799_971_200 + np.arange(rows) // SERIES * 60
    times, values = pa.array(seconds, pa.timestamp("s")), pa.array(rng.normal(50, 10, rows).round(4))
    hosts = pa.array([f"mq-{index}" for index in range(SERIES)]).take(np.arange(rows) % SERIES)
    table = pa.table({"time": times, "host": hosts, "value": values})
    numbers, epochs = values.cast(pa.string()), pa.array(seconds).cast(pa.string())

    def write_lines(name: str, header: str, *parts: object) -> None:
        (folder / name).write_text(header + "".join(pc.binary_join_element_wise(*parts, "\n", "").to_pylist()))

    pyarrow.parquet.write_table(table, folder / "table.parquet")
    pyarrow.csv.write_csv(table, folder / "iso.csv")
    pyarrow.csv.write_csv(table.take(rng.permutation(rows)), folder / "shuffled.csv")
    dates, commas = pc.strftime(times, "%d.%m.%Y %H:%M:%S"), pc.replace_substring(numbers, ".", ",")
    write_lines("european.csv", "time;host;value\n", dates, ";", hosts, ";", commas)
    write_lines("lines.lp", "", "queue,host=", hosts, " value=", numbers, " ", epochs)
    head = '{"name":"queue","labels":{"host":"'
    write_lines("native.jsonl", "", head, hosts, '"},"timestamp":', epochs, ',"value":', numbers, "}")
    write_lines("flat.jsonl", "", '{"host":"', hosts, '","time":', epochs, ',"value":', numbers, "}")


def measure(path: Path, rows: int) -> None:
    """In a process of its own, imports included. A path that does not exist is written."""
    from stream.events import Scores
    from stream.files.reader import read
    from stream.files.writers import ScoreWriter
    from stream.samples import series_key
    from tocsin.commands.file_options import spare_pandas

    spare_pandas()
    if path.exists():
        assert sum(map(len, read([path]))) == rows
    else:
        batch, keys = min(rows, 100_000), [series_key("queue", {"host": f"mq-{index}"}) for index in range(SERIES)]
        key = np.repeat(np.array(keys, object), batch // SERIES)
        channel = np.full(batch, "value", object)
        with ScoreWriter(path) as writer:
            for start in range(0, rows, batch):
                score, *band = np.random.default_rng(start).random((5, batch))
                times, flags = start + np.arange(batch), score > 0.9
                writer.write(Scores(key, "m", times, score, flags, flags, np.arange(batch + 1), channel, *band))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{path.name:20} {rows:>10,} {time.process_time():7.1f} {megabytes:8.0f}", flush=True)


def main(rows: int) -> None:
    print(f"{'file':20} {'rows':>10}   CPU s  peak MB", flush=True)
    for count in (1000, rows // 5, rows):
        with tempfile.TemporaryDirectory() as scratch:
            # A child would inherit this process's peak memory, so the inputs are made in another.
            maker = multiprocessing.get_context("fork").Process(target=write_inputs, args=(Path(scratch), count))
            maker.start()
            maker.join()
            outputs = [Path(scratch, f"scores-out{suffix}") for suffix in (".parquet", ".csv", ".jsonl")]
            for path in sorted(Path(scratch).iterdir()) + outputs:
                subprocess.run([sys.executable, "-m", "benchmarks.files", str(count), path], check=True)
                path.unlink()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(Path(sys.argv[2]), int(sys.argv[1]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
