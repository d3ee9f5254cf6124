"""Second implementations and outside problems, which tests and benchmarks hold Wayside to."""
