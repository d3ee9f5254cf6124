"""Randomness, fixed-point encoding and secure sums. Nothing here touches a file or a socket."""
