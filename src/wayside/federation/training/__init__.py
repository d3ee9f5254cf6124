"""Local training: a model as one vector, gradient descent, and clipped gradients for DP-SGD."""
