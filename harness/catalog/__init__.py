"""Sourced facts as data files, and look-ups in them."""
