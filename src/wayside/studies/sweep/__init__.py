"""The parts of `wayside.studies.study`: its file, its grid, its runs and where they are done."""
