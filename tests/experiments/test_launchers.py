import os
import sys

import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins

from mrfjax.experiments.main import main


@pytest.mark.parametrize(("launcher", "extra"), [("joblib", "joblib"), ("slurm", "submitit")])
def test_a_missing_launcher_names_its_extra(launcher, extra, tmp_path, monkeypatch, capsys):
    Plugins.instance()
    groups = ConfigStore.instance().repo["hydra"]
    monkeypatch.setitem(groups, "launcher", {"basic.yaml": groups["launcher"]["basic.yaml"]})
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    monkeypatch.setattr(sys, "argv", ["mrfjax-experiment", "--multirun", f"hydra/launcher={launcher}"])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main()
    assert f"install mrfjax[{extra}]" in capsys.readouterr().err
