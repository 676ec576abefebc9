"""From matrix.yaml and flags to cells."""
