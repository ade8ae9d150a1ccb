"""Comparing estimators: by training with them, and by measuring their gradients."""
