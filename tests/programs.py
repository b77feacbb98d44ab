"""What a compiled program does with its devices."""

import math
import re

import jax


def compiled(function, *args):
    program = jax.jit(function).lower(*args).compile()
    return program, program(*jax.device_put(args, program.input_shardings[0]))


def largest_exchange(program):
    """The most elements that any device holds after one collective operation."""
    results = re.findall(r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)\(", program.as_text())
    shapes = [shape for result in results for shape in re.findall(r"\[([\d,]*)\]", result)]
    return max(math.prod(int(size) for size in shape.split(",") if size) for shape in shapes)


def rounded_products(text):
    """The matrix products in a lowered program that an accelerator would make in TF32 or bfloat16."""
    return [line for line in text.splitlines() if "stablehlo.dot_general" in line and "HIGHEST" not in line]
