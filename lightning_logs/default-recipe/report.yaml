target_gap: 1.0
