"""How the stages are applied: in the paper's cycles, or in a cascade from coarse to fine."""
