"""Each tutorial runs as it is written. With `--redraw`, its pictures and printed results are renewed."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from matplotlib import pyplot
from typer.testing import CliRunner

from mrfjax.cli import app
from tests.experiments.conftest import command  # noqa: F401

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"
# A block of code, and the block of what it prints.
BLOCK = re.compile(r"```(python|sh|yaml)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.DOTALL)


def words(text):
    """The last digits of results differ between machines."""
    return re.findall("[A-Za-z]+", text)


@pytest.fixture
def follow(command, capsys, request):  # noqa: F811
    """Run a tutorial in an empty folder, and return the names that it defines."""
    pyplot.switch_backend("agg")
    redraw, names = request.config.getoption("--redraw"), {"__name__": __name__}

    def run_command(line):
        if not line.startswith("mrfjax "):
            # That fixture would otherwise save time by leaving out the history, which is on by default.
            return command(line + " history=true" * line.startswith("mrfjax-experiment")).out
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def run_block(block):
        language, code, shown = block.groups()
        if language == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        elif language == "yaml":
            path, printed = Path(code.split()[1]), ""
            path.parent.mkdir(parents=True)
            path.write_text(code)
        else:
            printed = "".join(map(run_command, code.replace("\\\n", "").splitlines()))
        if shown is None:
            return block[0]
        assert redraw or words(printed) == words(shown)
        return f"```{language}\n{code}```\n\n```text\n{printed}```\n"

    def run(name):
        page = TUTORIALS / f"{name}.md"
        text = BLOCK.sub(run_block, page.read_text(encoding="utf-8"))
        for picture in re.findall(r"!\[.*?\]\((.*?)\)", text):
            with PIL.Image.open(picture) as drawn:
                assert np.ptp(drawn) > 0
            if redraw:
                (TUTORIALS / picture).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(picture, TUTORIALS / picture)
        if redraw:
            page.write_text(text, encoding="utf-8")
        return names

    yield run
    pyplot.close("all")


def test_an_energy_and_its_solvers(follow):
    names = follow("energy")
    assert (
        names["best"].energy - names["bound"]
        < 1e-3 * names["best"].energy
        < names["results"]["ICM"].energy - names["bound"]
    )
    assert names["error"] < 0.03


def test_a_brain(follow):
    names = follow("brain")
    for tissue, true in names["true_ml"].items():
        assert float(names["row"][f"{tissue}_ml"]) == pytest.approx(true, rel=0.1)
    assert Path("results/report.html").exists()


def test_strokes_to_a_model(follow):
    names = follow("strokes")
    assert np.mean((names["cut"].labels == 2) != names["cells"]) < 0.03
    assert names["dice"] > 0.9
    assert len(list(Path("predicted").iterdir())) == 9


def test_a_sweep_to_a_figure(follow):
    names = follow("sweep")
    assert len(names["rows"]) == 12 and names["best"]["solver"] == "trw"
    assert Path("weights/merged.tex").exists()
