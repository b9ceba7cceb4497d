import pytest

from stream.files.options import FileOptions
from stream.files.reader import read
from tests.stream.cells import cells


@pytest.fixture
def cells_of(tmp_path):
    """Write a file and read it back. `.notes` holds what the reader said."""

    def write_and_read(content, file="m.csv", **options):
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return cells(*read([tmp_path / file], FileOptions(**options), write_and_read.notes.append))

    write_and_read.notes = []
    return write_and_read
