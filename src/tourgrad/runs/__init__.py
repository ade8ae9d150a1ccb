"""What keeps a run alive: its directory, its checkpoints and signals."""
