import itertools
from pathlib import Path

import jax
import numpy as np
import PIL.Image
import pytest
from omegaconf import OmegaConf

import mrfjax as mj
from mrfjax.experiments import charts, tables
from mrfjax.experiments.charts import FORMATS
from mrfjax.experiments.data import generated
from mrfjax.experiments.data.cases import key_for

# Tests that use one shape and one number of repeats share their compiled solvers.
SMALL = "data.shape=[8,8] repeats=2"
PATTERN = f"data.kinds=[bar] data.widths=[3] data.snr=[2] {SMALL}"
SHAPES = "data.shape=[20,20] data.num_train=3 data.num_test=2 data.snr=2"


def column(rows, name, **where):
    return [float(row[name]) for row in rows if where.items() <= row.items()]


def pattern():
    """The case that PATTERN makes with seed 0."""
    key = key_for(jax.random.key(0), "data")
    return generated.patterns(key, kinds=["bar"], widths=[3], snr=[2], shape=[8, 8]).cases[0]


def test_a_run_writes_its_rows_table_figure_config_and_versions(study, monkeypatch):
    monkeypatch.setattr(charts, "FORMATS", FORMATS)
    rows = study(f"experiment=ce_synthetic data.widths=[3] data.snr=[2,5] {SMALL}")
    runs = [("bp", "0"), ("graph-cut", "0"), ("ce", "0"), ("ce", "1")]
    cases = [f"{kind} 3, SNR {snr}" for kind in ("bar", "circle") for snr in (2, 5)]
    assert [(row["case"], (row["solver"], row["repeat"])) for row in rows] == list(itertools.product(cases, runs))
    assert column(rows, "gap_percent", solver="graph-cut") == [0] * 4
    assert min(column(rows, "gap_percent")) > -1e-3

    table = Path("out/table.md").read_text(encoding="utf-8")
    assert "exact minimum" in table
    assert "| 18.65 | 9.01 ± 1.53 |" in table
    with PIL.Image.open("out/figure.png") as figure:
        assert np.asarray(figure).std() > 0
    pdf = Path("out/figure.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
    assert r"& 18.65 & 9.01 $\pm$ 1.53 \\" in Path("out/table.tex").read_text()
    assert OmegaConf.load("out/config.yaml").solver.rho == 0.05
    assert OmegaConf.load("out/versions.yaml").jax == jax.__version__


def test_rows_hold_the_papers_energy_and_the_error_of_its_minimum(study):
    (row,) = study(f"experiment=solve solver=graph-cut {PATTERN}")
    case = pattern()
    labels = np.asarray(mj.solve(mj.MRF(mj.gaussian_unary(case.image, [0, 1], 0.5), mj.Potts(2)), mj.GraphCut()).labels)
    edges = np.count_nonzero(np.diff(labels, axis=0)) + np.count_nonzero(np.diff(labels, axis=1))
    assert float(row["energy"]) == pytest.approx(2 * edges + np.sum((case.image - labels) ** 2) / (2 * 0.5**2))
    assert float(row["error_percent"]) == pytest.approx(100 * np.mean(labels != case.truth))


def test_the_history_follows_the_first_repeat_to_its_result(study):
    first, _ = study(f"experiment=solve solver=ce {PATTERN} history=true")
    steps = tables.read_csv(Path("out/history.csv"))
    energy, level, entropy, seconds = (
        np.array(column(steps, name)) for name in ("energy", "level", "entropy", "seconds")
    )
    assert column(steps, "step") == list(range(1, int(first["steps"]) + 1))
    assert energy[-1] == float(first["energy"])
    assert (np.diff(energy) <= 0).all() and (np.diff(seconds) >= 0).all() and (level >= energy).all()
    # Two labels hold at most a bit, which one step barely dents.
    assert 0.8 < entropy[0] < 1 and entropy[-1] < 0.05

    (row,) = study(f"experiment=solve solver=graph-cut {PATTERN} history=true")
    (step,) = tables.read_csv(Path("out/history.csv"))
    assert (step["energy"], step["lower_bound"], step["level"]) == (row["energy"], row["energy"], "")


def test_the_seed_decides_everything_but_the_time(study):
    def results(overrides):
        return [row | {"seconds": ""} for row in study(f"experiment=ce_synthetic {PATTERN} {overrides}")]

    first = results("seed=1")
    assert results("seed=1") == first
    assert results("seed=1 data.snr=[4,2]")[4:] == first
    assert column(results("seed=2"), "lower_bound") != column(first, "lower_bound")


def test_batched_settings_give_the_results_of_separate_runs(study):
    together = study(f"experiment=solve solver=ce {PATTERN} repeats=1 +experiment.vary.rho=[0.05,0.4]")
    assert column(together, "rho") == [0.05, 0.4]
    for rho, row in zip((0.05, 0.4), together, strict=True):
        alone = study(f"experiment=solve solver=ce {PATTERN} solver.rho={rho}")[0]
        assert (row["energy"], row["steps"]) == (alone["energy"], alone["steps"])
    assert together[0]["steps"] != together[1]["steps"]


def test_the_papers_ce_takes_a_crop_unless_told_otherwise(study):
    overrides = "experiment=ce_vessels data.count=1 repeats=2 ~baselines.tiled-ce ~baselines.bp"
    rows = study(f"{overrides} data.shape=[20,24] experiment.crop=8")
    expected = {("graph-cut", "whole", "20x24"), ("graph-cut", "crop", "8x8"), ("ce", "crop", "8x8")}
    assert set(tables.grouped(rows, "solver", "region", "size")) == expected
    assert "experiment.crop=null" in Path("out/table.md").read_text(encoding="utf-8")
    rows = study(f"{overrides} {SMALL} experiment.crop=null")
    assert set(tables.grouped(rows, "solver", "region")) == {("graph-cut", "whole"), ("ce", "whole")}


def test_a_baseline_that_cannot_take_the_energy_is_left_out_and_the_solver_is_not(study, command):
    rows = study(f"experiment=ce_synthetic energy=mll solver=icm {PATTERN}")
    assert [(row["solver"], row["lower_bound"]) for row in rows] == [("icm", "")]
    assert "Left out" in Path("out/table.md").read_text(encoding="utf-8")
    command(f"mrfjax-experiment experiment=solve energy=mll solver=bp {PATTERN}", fails="cannot handle")
    command(f"mrfjax-experiment experiment=solve solver=graph-cut energy.weight=-1 {PATTERN}", fails="submodular")


def test_the_ablation_varies_one_factor_at_a_time(study):
    factors = "rho=[0.05] samples_per_site=[] annealing_sweeps=[10] starts=[uniform,unlikeliest] start_share=0.999"
    rows = study(f"experiment=ce_ablation {PATTERN} " + " ".join(f"experiment.{each}" for each in factors.split()))
    assert set(tables.grouped(rows, "solver", "factor", "value")) == {
        *(("graph-cut", "", ""), ("ce", "rho", "0.05"), ("annealing", "annealing_sweeps", "10")),
        *(("ce", "start", "uniform"), ("ce", "start", "unlikeliest")),
    }
    assert column(rows, "energy", value="uniform") == column(rows, "energy", factor="rho")
    assert min(column(rows, "energy", value="unlikeliest")) > max(column(rows, "energy", value="uniform"))


def test_a_wide_radius_takes_fewer_test_images_and_a_table_of_its_own(study):
    overrides = "experiment.radii=[0,1] experiment.wide_radius=1 experiment.wide_tests=1"
    rows = study(f"experiment=icpc {SHAPES} classifier=fisher mesh=true {overrides}")
    assert set(tables.grouped(rows, "radius", "case")) == {("0", "test 1"), ("0", "test 2"), ("1", "test 1")}
    complete, _, partial = Path("out/table.md").read_text(encoding="utf-8").partition("only 1 of the test images")
    assert "\n| 1 |" not in complete
    assert f"\n| 0 | {column(rows, 'error_percent', radius='0', case='test 1')[0]:.2f} |" in partial


def test_icpc_is_scored_beside_plain_classification_and_the_paper(study):
    rows = study(
        f"experiment=icpc_artificial {SHAPES} classifier=fisher experiment.radii=[1] experiment.context_radii=[1,1.5]"
        " experiment.wide_tests=1 mesh=true"
    )
    assert [(row["solver"], row["context_radius"], row["case"]) for row in rows] == [
        *(("pc", "", "test 1"), ("icpc", "1", "test 1"), ("pc", "", "test 2"), ("icpc", "1", "test 2")),
        ("icpc", "1.5", "test 1"),
    ]
    seed = jax.random.key(0)
    data = generated.shapes(key_for(seed, "data"), num_train=3, num_test=1, snr=2, shape=[20, 20])
    recipe = mj.icpc.paper(1, 1, False, classifier=mj.icpc.Fisher())
    model = mj.icpc.fit([c.image for c in data.training], [c.truth for c in data.training], recipe, key=seed)
    plain = mj.icpc.predict(model, data.cases[0].image, key=seed).initial_labels
    assert float(rows[0]["error_percent"]) == pytest.approx(100 * np.mean(plain != data.cases[0].truth))
    assert "| 25 | 14 |" in Path("out/table.md").read_text(encoding="utf-8")


def test_a_folder_of_uai_files_is_minimised(study, tmp_path):
    (tmp_path / "pair.uai").write_text("MARKOV 2 2 2 1 2 0 1 4 1 2 8 4", encoding="utf-8")
    (row,) = study(f"experiment=graphs data.folder={tmp_path} solver=icm")
    assert row["case"] == "pair.uai" and float(row["energy"]) == pytest.approx(-2.07944)


def test_a_grids_costs_are_read_from_an_npz_file(study, command, tmp_path):
    unary, table = np.array([[[0, 9], [3, 0]], [[0, 9], [0, 9]]], np.uint8), np.uint8([[0, 200], [200, 0]])
    np.savez("grid.npz", unary=unary, pairwise=table, weight_vertical=[[2, 0.004]], weight_horizontal=[[0.001], [2]])
    (row,) = study("experiment=graphs data.folder=. solver=icm")
    assert float(row["energy"]) == pytest.approx(200 * (0.004 + 0.001))
    np.savez("grid.npz", unary=unary)
    command("mrfjax-experiment experiment=graphs data.folder=.", fails="expected unary, pairwise")
