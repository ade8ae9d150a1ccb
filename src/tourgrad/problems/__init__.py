"""What a problem supplies, and the problems that come with tourgrad."""
