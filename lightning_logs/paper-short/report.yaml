target_gap: 3.0
