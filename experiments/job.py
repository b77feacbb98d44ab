"""One job: from a composed config to the files in its output folder."""

import dataclasses
import hashlib
import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Any

import jax
from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from jax.sharding import Mesh
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mrfjax.cli.terminal import tell
from mrfjax.io.tables import write_text

from .charts import save_in_each_format
from .run import Report, Run, log
from .tables import markdown, write_csv, write_tables

_LIBRARIES = ("mrfjax", "jax", "jaxlib", "numpy", "equinox", "optax", "hydra-core")


def run_job(config: DictConfig) -> None:
    """Hydra's task function. Launchers import it by name in their workers."""
    hydra = HydraConfig.get()
    in_sweep = not OmegaConf.is_missing(hydra.job, "num")
    folder = Path(hydra.runtime.output_dir)
    try:
        _run(config, folder, hydra.runtime.choices.get("solver", "solver"), resume=in_sweep)
    except (ValueError, OSError, OmegaConfBaseException, InstantiationException) as error:
        message = _explained(error)
        if in_sweep:
            log.error("error: %s", message)
            raise ValueError(message) from error
        # An exit gets past Hydra, which would add lines of its own to an exception.
        tell("error", message)
        raise SystemExit(1) from error
    except Exception:
        # Hydra shows only a sweep's first failure.
        if in_sweep:
            log.exception("The job failed")
        raise


def register_resolvers() -> None:
    """Let `config.yaml` name a sweep's folder after its command, and a job's after its settings."""
    # Jobs inherit the sweep's cache of resolved values, and with it the sweep's folder.
    OmegaConf.register_new_resolver("sweep_fingerprint", _sweep_fingerprint, use_cache=True, replace=True)
    OmegaConf.register_new_resolver("job_fingerprint", _job_fingerprint, replace=True)


def _run(config: DictConfig, folder: Path, solver_name: str, *, resume: bool) -> None:
    if unset := OmegaConf.missing_keys(config):
        raise ValueError(f"give a value for {', '.join(sorted(unset))}")
    resolved = OmegaConf.to_yaml(config, resolve=True)
    results, saved = folder / "results.csv", folder / "config.yaml"
    if resume and results.exists() and saved.exists() and saved.read_text(encoding="utf-8") == resolved:
        log.info("Skipping %s, which is finished", folder)
        return

    if config.distributed and not jax.distributed.is_initialized():
        jax.distributed.initialize(cluster_detection_method=config.cluster)
    parts = instantiate(config, _convert_="all")
    parts |= {"solver_name": solver_name, "mesh": Mesh(jax.devices(), ("devices",)) if config.mesh else None}
    report: Report = parts["experiment"](Run(**{field.name: parts[field.name] for field in dataclasses.fields(Run)}))
    if jax.process_index() != 0:
        return

    # results.csv marks a job as finished, so it comes last, and never lies beside another run's config.
    results.unlink(missing_ok=True)
    write_text(saved, resolved)
    write_text(folder / "versions.yaml", OmegaConf.to_yaml(_versions()))
    write_tables(folder / "table", report.sections)
    (folder / "history.csv").unlink(missing_ok=True)
    if report.history:
        write_csv(folder / "history.csv", report.history)
    try:
        save_in_each_format(report.save_figure, folder / "figure")
    finally:
        write_csv(results, report.rows)
    log.info("Wrote %s\n\n%s", folder, markdown(report.sections))


def _versions() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        "platform": platform.platform(),
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
    }


def _explained(error: Exception) -> str:
    """The cause of an error in building a part of the config, after that part's name."""
    text = str(error)
    if isinstance(error, InstantiationException) and error.__cause__ and "full_key: " in text:
        return f"{text.rpartition('full_key: ')[2].strip()}: {' '.join(str(error.__cause__).split())}"
    return " ".join(text.split())


def _sweep_fingerprint(overrides: ListConfig) -> str:
    return _fingerprint(OmegaConf.to_container(overrides))


def _job_fingerprint(*, _root_: DictConfig) -> str:
    settings = OmegaConf.masked_copy(_root_, [str(key) for key in _root_ if key != "hydra"])
    return _fingerprint([OmegaConf.to_container(settings, resolve=True), _root_.hydra.runtime.choices.get("solver")])


def _fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]
