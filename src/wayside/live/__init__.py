"""The running roles: controller, edge servers and vehicles, and a testbed of them all."""
