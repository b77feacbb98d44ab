import ast
import subprocess
import sys
from pathlib import Path

import mrfjax

LAYERS = [
    "core",
    "energies",
    "solvers",
    "learning",
    "metrics",
    "phantoms",
    "segmentation",
    "icpc",
    "io",
    "plots",
    "cli",
]
RANKS = {name: rank for rank, name in enumerate(LAYERS)}
ROOT = Path(mrfjax.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_up_and_the_core_needs_only_jax():
    allowed = {"mrfjax", "jax", "jaxtyping", "numpy", "equinox", "optax", "scipy", "numba", *sys.stdlib_module_names}
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for name in imports(path) if part not in ("__init__", "conf", "experiments") else ():
            if name[0] == "mrfjax" and name[1:] and name[1] in {*RANKS, "experiments"}:
                assert RANKS.get(name[1], len(LAYERS)) <= RANKS[part], (path, name)
            if RANKS[part] <= RANKS["icpc"] and path.name != "scikit.py":
                assert name[0] in allowed, (path, name)


def test_importing_the_package_loads_no_library():
    check = (
        "import sys, mrfjax; assert not {'jax', 'nibabel', 'matplotlib', 'hydra'} & set(sys.modules);"
        "mrfjax.solve; assert 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
