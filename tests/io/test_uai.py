import gzip
import itertools

import numpy as np
import pytest

from mrfjax.io import FileError, read_uai

TEXT = """MARKOV
3
2 3 2
4
1 1
2 1 0
3 0 1 2
0
3  0.2 0.3 0.5
6  1 2 0 4 5 6
12 1 2 3 4 5 6 7 8 9 10 11 12
1  0.5
"""


@pytest.mark.parametrize("name", ["net.uai", "NET.UAI.GZ"])
def test_the_energy_is_minus_the_logarithm_of_the_product(tmp_path, name):
    data = TEXT.replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("GZ") else data)
    mrf = read_uai(tmp_path / name)
    for a, b, c in itertools.product(range(2), range(3), range(2)):
        product = [0.2, 0.3, 0.5][b] * [[1, 2], [0, 4], [5, 6]][b][a] * (1 + 6 * a + 2 * b + c) * 0.5
        assert np.exp(-mrf([a, b, c])) == pytest.approx(product, rel=1e-5)
    assert mrf([2, 0, 0]) == np.inf


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("MARKOV", "3", "not MARKOV or BAYES"),
        ("1  0.5", "", "ends too soon"),
        ("1  0.5", "1 0.5 7", "goes on after"),
        ("2 1 0", "2 1 3", "factor 1 needs distinct variables from 0 to 2"),
        ("6  1 2 0", "5 2 0", "factor 1 needs 6 entries, but has 5"),
        ("0.2", "-1.6", "factor 0 has an entry that is negative"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, old, new, cause):
    (tmp_path / "net.uai").write_text(TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(FileError, match=f"net.uai.*{cause}"):
        read_uai(tmp_path / "net.uai")
