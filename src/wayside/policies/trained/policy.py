"""The policy that a trained network makes."""

from wayside.policies.trained.network import Network
from wayside.policies.trained.walk import OWN_MEMBER, Walk
from wayside.sim.observation import Decision, Observation


class NetworkPolicy:
    """Takes the best-scored moves of the first member or, if `per_vehicle`, each vehicle's own."""

    def __init__(self, network: Network, per_vehicle: bool = False) -> None:
        self._network, self._walk = network, Walk()
        self._member = OWN_MEMBER if per_vehicle else 0

    def decide(self, observation: Observation) -> Decision:
        return self._walk.play(observation, self._network, self._member)
