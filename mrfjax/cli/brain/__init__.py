"""`mrfjax brain`: the cohort, each scan's files, and the report."""
