"""Training the built-in policy `learned`, by imitating `optimizer` on varied scenarios."""
