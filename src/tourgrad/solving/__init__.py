"""Searching with a trained policy, and writing what it finds."""
