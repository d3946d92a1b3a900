"""What a run's records mean: its summary, its diagnosis, a comparison and a report."""
