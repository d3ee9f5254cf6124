"""Every role on one machine, replaying a scenario in real time."""
