"""The built-in policy `learned`: one small network for any number of vehicles and RSUs."""
