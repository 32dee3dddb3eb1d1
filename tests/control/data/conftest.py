import pytest

from tmpinn.control.data.dataset import arrange, column_names
from tmpinn.control.data.table import READING_OPTIONS, read_table
from tmpinn.control.fitting.noise import noise_model
from tmpinn.surrogate import System

DECAY = System({"x": "-k*x"}, parameters={"k": (0.1, 1)}, states={"x": (1, 200)})


@pytest.fixture
def read(tmp_path):
    """Arranges a table, which may be the text of a file, as `fit` would."""

    def read(data, system=DECAY, group=None, t0=None, fitting=True, **options):
        if isinstance(data, str):
            (tmp_path / "data.csv").write_text(data, encoding="utf-8", newline="")
            data = tmp_path / "data.csv"
        system = system if t0 is None else system.replace(t0=t0)
        noise = noise_model(system)
        reading = {name: options.pop(name) for name in READING_OPTIONS if name in options}
        table = read_table(data, column_names(system, [*noise.columns, *[group] * bool(group)]), **reading)
        return arrange(system, table, group, noise if fitting else None, **options)

    return read
