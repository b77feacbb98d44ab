import importlib
import re
import shlex

from mrfjax import io


def test_the_demo_draws_good_results_and_ends_with_a_command_that_works(mrfjax, monkeypatch):
    demo = importlib.import_module("mrfjax.cli.demo")
    monkeypatch.setattr(demo, "_PHANTOM_SHAPE", (64, 64))
    monkeypatch.setattr(demo, "_NUM_TRAINING_IMAGES", 3)
    output = mrfjax("demo -o 'my pictures'").stdout
    assert 9_000 < int(re.search(r"([\d,]+) pixels", output)[1].replace(",", "")) < 13_000
    alone, default, tiled, icpc = map(float, re.findall(r"([\d.]+)% wrong", output))
    assert max(default, tiled) < alone / 10 and icpc < alone / 2
    assert io.read_image("my pictures/demo.png").has_channels
    program, *arguments = shlex.split(output.splitlines()[-1])
    assert program == "mrfjax" and mrfjax(shlex.join(arguments))
    assert io.read_image("my pictures/tissues_overlay.png").has_channels
