"""Faults in the JSON data of `driftwell sample` are named."""

import pytest

from driftwell.cli.model_file import sample_file


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"y": null}', "'y' is null"),
        ('{"y": NaN}', "'y' is NaN"),
        ('{"y": [1], "y": [2]}', "'y' is given twice"),
        ('{"y": [[1, 2], [3]]}', "'y' has rows of unequal length"),
        ('{"y": [{"a": 1}, {"a": 2}]}', "'y' lists records"),
        ('{"y": [-1.5, "n/a"]}', "text among numbers"),
        ('{"y": ["1,5", "2,5"]}', "numbers in quotes"),
        ('{"y": "0.5"}', "'y' is a number in quotes"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "m.py").write_text("def model(y=None): pass")
    (tmp_path / "data").write_text(text)
    with pytest.raises(ValueError, match=message):
        sample_file(tmp_path / "m.py", tmp_path / "data", tmp_path / "out.nc", False)
