import doctest
from pathlib import Path


def test_the_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide = Path(__file__).parents[2] / "docs/python.md"
    failed, attempted = doctest.testfile(str(guide), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert attempted > 20
    assert not failed
