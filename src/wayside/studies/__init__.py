"""The jobs that users run, from their input to a result folder."""
