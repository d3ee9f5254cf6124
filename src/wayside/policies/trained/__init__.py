"""Trained policies: what they see, their networks and their folders. None needs PyTorch."""
