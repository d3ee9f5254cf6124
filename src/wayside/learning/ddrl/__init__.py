"""DDRL: several networks propose decisions, a scoring function picks, and all learn the pick.

`solver.Solver` does this for any problem, and `learner.DdrlLearner` for a scenario.
"""
