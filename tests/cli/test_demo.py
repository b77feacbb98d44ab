import re

import pytest

from mrfjax import io

pytestmark = pytest.mark.optimised


def test_the_demo_runs_both_papers_and_draws_them(mrfjax):
    output = mrfjax("demo -o pictures").stdout
    assert len(re.findall(r"CE on \d+x\d+: energy [\d,.]+, converged", output)) == 2
    before, after = map(float, re.findall(r"error ([\d.]+)%", output))
    assert after < 0.7 * before
    assert io.read_image("pictures/demo.png").has_channels
