"""Stored results as a static site, and its exports."""
