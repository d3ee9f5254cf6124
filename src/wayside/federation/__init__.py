"""Private federated learning across vehicles, RSUs and the cloud."""
