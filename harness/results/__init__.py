"""Judging a run, and storing what it showed."""
