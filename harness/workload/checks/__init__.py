"""The pytest suite that judges a cell. `python -m workload` runs it."""
