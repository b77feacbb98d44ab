import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import mrfjax as mj
from mrfjax.experiments import charts, merge, tables
from mrfjax.experiments.studies import trials

PROGRAM = Path(sys.executable).with_name("mrfjax-experiment")
SMALL = "experiment=solve data.kinds=[bar] data.widths=[3] data.snr=[2] data.shape=[8,8]"
JOB = f"{SMALL} solver=graph-cut"
SWEEP = f"mrfjax-experiment --multirun {JOB}"


@pytest.fixture(autouse=True)
def no_figures(command, monkeypatch):
    monkeypatch.setattr(charts, "FORMATS", ())


def finished():
    """Each results.csv, with a mark that changes when it is written again."""
    return {path: (path.stat().st_ino, path.read_text()) for path in Path().rglob("results.csv")}


def test_a_failed_job_loses_no_other_and_the_merge_names_it(command):
    command(f"{SWEEP} energy.weight=10,-1,2 seed=0,1 hydra.sweep.dir=sweep", fails="submodular")
    assert len(finished()) == 4
    assert command("mrfjax-merge sweep").err.count("solve-") == 2

    rows = tables.read_csv(Path("sweep/merged.csv"))
    assert list(tables.grouped(rows, "energy.weight", "seed")) == [("2", "0"), ("2", "1"), ("10", "0"), ("10", "1")]
    text = Path("sweep/merged.md").read_text(encoding="utf-8")
    assert f"| 2 | 2 | {(float(rows[0]['energy']) + float(rows[1]['energy'])) / 2:.1f} ± " in text
    assert "| -1 |" in text.partition("failed")[2]
    assert " & $-$1 & " in Path("sweep/merged.tex").read_text()
    assert "| 2 | 1 | 1 |" in command("mrfjax-merge sweep --by seed").out
    command("mrfjax-merge sweep --by sede", fails="--by must name one of")


def test_the_merge_draws_each_score_against_each_setting_and_energy_against_time(command, monkeypatch):
    command(f"{SWEEP} energy.weight=1,2 seed=0,1 history=true hydra.sweep.dir=sweep")
    drawn = {}
    monkeypatch.setattr(charts, "FORMATS", (".png",))
    monkeypatch.setattr(merge, "save_charts", lambda path, charts: drawn.update({path.stem: charts}))
    command("mrfjax-merge sweep")
    scores = ("error_percent", "energy", "gap_percent", "seconds")
    assert set(drawn) == {"merged", "energy_by_time", *(f"{score}_by_energy.weight" for score in scores)}

    axes = Figure().add_subplot()
    drawn["energy_by_energy.weight"][0][0].draw(axes, charts.Styles())
    energies = np.reshape([float(row["energy"]) for row in tables.read_csv(Path("sweep/merged.csv"))], (2, 2))
    line, _, (bars,) = axes.containers[0]
    np.testing.assert_allclose(line.get_xydata(), np.c_[[1, 2], energies.mean(1)])
    np.testing.assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1], 2 * energies.std(1, ddof=1))

    (curves,) = drawn["energy_by_time"]
    assert [[float(step["energy"]) for step in chart.steps] for chart in curves] == energies[:, :1].tolist()
    charts.save_charts(Path("curves.pdf"), [curves[:1]])
    assert Path("curves.pdf").read_bytes().startswith(b"%PDF")
    command("mrfjax-merge sweep --case none", fails="--case must name one of bar 3, SNR 2")


def test_the_same_command_resumes_an_interrupted_sweep(command):
    command(f"{SWEEP} seed=0,1")
    kept, lost = before = finished()
    lost.unlink()
    command(f"{SWEEP} seed=0,1")
    assert set(finished()) == {kept, lost}
    assert finished()[kept] == before[kept]


def test_a_longer_sweep_runs_only_its_new_jobs(command):
    command(f"{SWEEP} seed=1 hydra.sweep.dir=sweep")
    before = finished()
    command(f"{SWEEP} seed=0,1 hydra.sweep.dir=sweep")
    assert len(finished()) == 2
    assert before.items() < finished().items()


def test_results_of_other_settings_do_not_count_as_finished(command):
    for seed in (0, 1):
        command(f"{SWEEP} seed={seed} hydra.sweep.dir=sweep hydra.sweep.subdir=same")
    assert "seed: 1" in Path("sweep/same/config.yaml").read_text()


def test_a_swept_group_does_not_hide_the_column_of_its_name(command):
    command(f"{SWEEP} energy=potts,truncated-linear hydra.sweep.dir=sweep")
    command("mrfjax-merge sweep")
    rows = tables.read_csv(Path("sweep/merged.csv"))
    assert [row["energy_choice"] for row in rows] == ["potts", "truncated-linear"]
    assert float(rows[0]["energy"]) > float(rows[1]["energy"])


def test_merging_needs_a_finished_job(command):
    command("mrfjax-merge nowhere", fails="no finished job")


@pytest.mark.parametrize(
    ("plugin", "launcher", "words"),
    [
        ("joblib", "joblib hydra.launcher.n_jobs=2 solver=icm seed=0,-1", "seed must lie in"),
        ("submitit", "submitit_local solver=icm,fatal", "a job was killed"),
    ],
    ids=["a job fails under joblib", "a job dies under submitit"],
)
def test_workers_match_the_basic_launcher_and_fill_the_compilation_cache(command, tmp_path, plugin, launcher, words):
    pytest.importorskip(f"hydra_plugins.hydra_{plugin}_launcher")
    Path("my/solver").mkdir(parents=True)
    Path("my/solver/fatal.yaml").write_text("{_target_: signal.raise_signal, _args_: [9]}")
    environment = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    outcome = subprocess.run(
        [PROGRAM, *f"--config-dir my --multirun {SMALL} history=false hydra/launcher={launcher}".split()],
        env=environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert outcome.returncode == 1
    assert words in outcome.stderr.splitlines()[-1]
    assert list(tmp_path.glob("cache/mrfjax/*stacked*"))
    (theirs,) = Path("multirun").glob("*/*/results.csv")
    (lost,) = set(Path("multirun").glob("*/solve-*")) - {theirs.parent}
    assert lost.name in command(f"mrfjax-merge {lost.parent}").err
    command(f"mrfjax-experiment --multirun {SMALL} solver=icm hydra.sweep.dir=basic")
    (ours,) = tables.read_csv(Path("basic", theirs.parent.name, "results.csv"))
    assert [row["energy"] for row in tables.read_csv(theirs)] == [ours["energy"]]


def test_two_tasks_of_a_slurm_job_share_a_solve_and_only_the_first_writes(study):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "2"}
    slurm |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    overrides = f"{SMALL} solver=icm history=false mesh=true distributed=true cluster=slurm".split()
    tasks = [
        subprocess.Popen(
            [PROGRAM, *overrides, f"hydra.run.dir={rank}"],
            env=os.environ | slurm | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
        )
        for rank in "01"
    ]
    try:
        assert [task.wait(200) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()
    assert list(finished()) == [Path("0/results.csv")]
    assert "devices: 2 x cpu" in Path("0/versions.yaml").read_text()
    (together,), (alone,) = tables.read_csv(Path("0/results.csv")), study(f"{SMALL} solver=icm")
    assert float(together["energy"]) == pytest.approx(float(alone["energy"]))


def test_jobs_that_share_a_gpu_reserve_none_of_its_memory(command, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    command("mrfjax-experiment --cfg job")
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_a_mesh_of_all_devices_reaches_the_solver_and_changes_no_result(study, monkeypatch):
    sizes = []

    def solve(*args, mesh, **options):
        sizes.append(mesh and mesh.size)
        return mj.solve(*args, mesh=mesh, **options)

    job = f"{JOB} solver=ce repeats=2"
    alone = study(job)
    monkeypatch.setattr(trials, "solve", solve)
    spread = study(f"{job} mesh=true")
    assert sizes == [jax.device_count()]
    assert [float(row["energy"]) for row in spread] == pytest.approx([float(row["energy"]) for row in alone])
