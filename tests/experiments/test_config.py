import re
from importlib.resources import files
from pathlib import Path

import hydra
import pytest
from hydra.utils import instantiate

from mrfjax.conf import schema
from mrfjax.experiments import job
from mrfjax.solvers import SOLVERS

DOCS = Path(__file__).parents[2] / "docs" / "sweeps.md"


def choices(group):
    return sorted(path.name.removesuffix(".yaml") for path in (files("mrfjax.conf") / group).iterdir())


def compose(*overrides, **options):
    schema.register()
    job.register_resolvers()
    with hydra.initialize_config_module("mrfjax.conf", version_base="1.3"):
        return hydra.compose("config", list(overrides), **options)


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"experiment={name}"] for name in choices("experiment")),
        *([f"energy={name}"] for name in choices("energy")),
        *([f"data={name}", *["data.folder=x"] * (name in ("folder", "scans"))] for name in choices("data")),
    ],
    ids=" ".join,
)
def test_every_config_builds(overrides):
    parts = instantiate(compose(*overrides), _convert_="all")
    assert callable(parts["experiment"])
    assert callable(parts["data"])
    tool = parts["experiment"].func.__module__.endswith("tools")
    assert tool or parts["solver"] is not None or parts["classifier"] is not None


def test_every_solver_has_a_config_with_the_librarys_defaults():
    assert choices("solver") == sorted(SOLVERS)
    for name, solver in SOLVERS.items():
        assert instantiate(compose(f"solver={name}").solver) == solver()


def test_the_slurm_config_sets_up_the_slurm_launcher():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    launcher = compose("hydra/launcher=slurm", "hydra.launcher.nodes=2", return_hydra_config=True).hydra.launcher
    assert launcher._target_.endswith("SlurmLauncher")
    assert (launcher.nodes, launcher.cpus_per_task) == (2, 4)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("sede=1", "sede"),
        ("solver.roh=0.1", "roh"),
        ("solver=ec", "solver/ec"),
        ("classifier=svm", "classifier"),
        ("solver.rho=abc", "could not be converted to Float"),
        ("solver.rho=2", "solver: rho must lie in (0, 1)"),
        ("repeats=0", "repeats must be a whole number of at least 1"),
        ("seed=-1", "seed must lie in"),
        ("data.snr=[2,0]", "data.snr must lie in"),
        ("data.snr=[]", "one or more distinct"),
        ("data.kinds=[square]", "bar, circle"),
        ("experiment.crop=0", "experiment.crop"),
        ("+experiment.vary.roh=[0.1]", "experiment.vary"),
        ("+experiment.vary.rho=0.1", "list of numbers"),
        ("energy._target_=builtins.dict", "must name a prior"),
        ("experiment=ce_ablation solver=bp", "solver=ce"),
        ("experiment=ce_ablation experiment.starts=[warm]", "experiment.starts"),
        ("experiment=icpc experiment.radii=[-1]", "radius"),
        ("experiment=icpc data=patterns", "labelled images to train"),
        ("experiment=icpc data=folder", "give a value for data.folder"),
    ],
)
def test_a_bad_setting_gets_one_line_and_no_results(command, overrides, words):
    output = command(f"mrfjax-experiment {overrides}", fails=words)
    assert len(output.err.splitlines()) == 1
    assert not list(Path().rglob("results.csv"))


def test_the_documented_extensions_run(command):
    """Write each file that the manual shows, and run its command."""
    section = (
        DOCS.read_text(encoding="utf-8").partition("## Add an energy, solver or data set")[2].partition("\n## ")[0]
    )
    examples = re.findall(r"```(?:yaml|python)\n# (\S+)\n(.*?)```", section, re.DOTALL)
    assert {Path(name).parent.name for name, _ in examples} >= {"energy", "solver", "data"}
    for name, text in examples:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    (line,) = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    command(f"{line} hydra.run.dir=out")
    output = Path("out/table.md").read_text(encoding="utf-8")
    assert "Generated 24x24 patterns" in output
    assert "| quick-annealing |" in output
    assert "MultiLevelLogistic" in Path("out/config.yaml").read_text()
