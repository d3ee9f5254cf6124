"""Reports: offline HTML pages and terminal tables, made from result files alone."""
