"""Predictions before a run, and causes and fixes after it."""
