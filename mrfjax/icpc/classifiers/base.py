"""What ICPC asks of a classifier."""

import abc

from jaxtyping import Array, Bool, Float, PRNGKeyArray

from mrfjax.icpc.classifiers.moments import Samples
from mrfjax.icpc.parts import Part


class Rule(Part):
    """A trained classifier: a pure function, which works under `jit` and `vmap`."""

    @abc.abstractmethod
    def __call__(
        self, vectors: Float[Array, "pixels features"], wanted: Bool[Array, " pixels"]
    ) -> Float[Array, "pixels classes"]:
        """Class probabilities. Rows that are not wanted only fill up the batch, and may get any answer."""


class Classifier(Part):
    """A classifier's settings."""

    @abc.abstractmethod
    def fit(self, samples: Samples, key: PRNGKeyArray) -> Rule:
        """Learn from samples in random order. This runs on the host."""

    def refit(self, earlier: Rule, samples: Samples, key: PRNGKeyArray) -> Rule:
        """`fit`, which may start from the rule of the stage before. That one read the last values of these vectors."""
        return self.fit(samples, key)
