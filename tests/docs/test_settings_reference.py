import re
from pathlib import Path

import pytest

from stream.settings import Settings, load_settings

DOCS = Path(__file__).parents[2] / "docs"
ROWS = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", (DOCS / "settings.md").read_text(), re.MULTILINE))


def test_every_setting_has_a_row():
    assert ROWS.keys() == Settings.model_fields.keys()


@pytest.mark.parametrize("name", sorted(ROWS.keys() - {"input", "route", "rule", "packs"}))
def test_the_stated_default_is_the_default(name):
    stated, default = ROWS[name].strip(" `"), Settings.model_fields[name].default
    assert (getattr(Settings(**{name: stated}), name) if stated else None) == default


@pytest.mark.parametrize("page", ["settings.md", "first-hour.md", "metrics.md"])
def test_the_examples_are_valid_settings(page, tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "tocsin.toml").write_text(example)
        assert load_settings(tmp_path / "tocsin.toml").model_fields_set
