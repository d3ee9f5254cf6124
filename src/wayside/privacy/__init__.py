"""Privacy levels, noise, accounting and budgets, shared by offloading and federation."""
