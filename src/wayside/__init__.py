"""Private vehicular edge computing: offloading and federated learning on real traffic."""
