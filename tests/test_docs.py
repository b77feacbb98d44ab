import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import mrfjax
from mrfjax.icpc.training import fit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


# The examples on learning have a test of their own, which looks at what they learn.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page.stem != "learning"], ids=lambda page: page.name
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The examples claim nothing of ICPC's accuracy, so a short training will do.
    monkeypatch.setattr(fit, "default", functools.partial(mrfjax.icpc.default, effort=0.01))
    tissue = np.digitize(np.linalg.norm(np.indices((20, 20, 20)) - 9.5, axis=0), [9, 7, 5])
    scan = mrfjax.io.Image(
        (tissue > 0) * (tissue + np.random.default_rng(0).normal(1, 0.2, tissue.shape)), order="xyz", located=True
    )
    mrfjax.io.write_image("t1.nii.gz", scan.values.astype(np.float32), like=scan)
    mrfjax.io.write_image("brain.nrrd", np.uint8(tissue > 0), like=scan)
    exec("\n".join(examples(page)), {"__name__": __name__})


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("docs/tutorials/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_public_name_is_documented():
    api = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for module in (mrfjax, mrfjax.icpc, mrfjax.io, mrfjax.metrics, mrfjax.phantoms, mrfjax.plots):
        for name in module.__all__:
            assert re.search(rf"[`.]{name}\b", api), name
            assert inspect.getdoc(getattr(module, name)), name
