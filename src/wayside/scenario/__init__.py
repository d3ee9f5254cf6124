"""What a run is about: its settings, traffic, sites and tasks."""
