import pytest

from mrfjax.io.atomic import replacing


def test_the_target_changes_only_when_the_block_ends(tmp_path):
    target = tmp_path / "a.b.NII.GZ"
    target.write_text("old")
    with replacing(target) as temporary:
        assert temporary.name.startswith(".") and temporary.name.endswith(".nii.gz")
        temporary.write_text("new")
        assert target.read_text() == "old"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    target = tmp_path / "a.png"
    target.write_text("old")
    with pytest.raises(failure), replacing(target) as temporary:
        temporary.write_text("half")
        raise failure
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_longest_name_can_be_written(tmp_path):
    target = tmp_path / ("a." + "x" * 249 + ".png")
    with replacing(target) as temporary:
        temporary.write_text("new")
    assert target.read_text() == "new"
