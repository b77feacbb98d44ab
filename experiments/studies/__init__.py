"""Studies. Each is a function from a `Run` and its settings to a `Report`."""
