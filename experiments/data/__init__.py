"""Data sets. Each is a function from a key and its settings to a `DataSet`."""
