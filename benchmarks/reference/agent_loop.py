"""CTMA-AC's update as it is usually written: a loop over agents, each with its own modules."""

import copy

import torch
from torch import nn

from wayside.policies.trained.features import ALLOWED


def perceptron(stack, member):
    """One member of a stack, as plain layers."""
    layers = []
    for weight, bias in stack.layers:
        layer = nn.Linear(*weight.shape[1:])
        layer.load_state_dict({"weight": weight[member].T, "bias": bias[member, 0]})
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def scores(network, features):
    return network(features.reshape(-1, network[0].in_features)).view(features.shape[:-1])


class Agent:
    def __init__(self, learner, member):
        self.settings = learner.settings
        self.actor = perceptron(learner.actor, member)
        self.critic = perceptron(learner.critic, member)
        self.target_actor, self.target_critic = copy.deepcopy((self.actor, self.critic))
        self.weights = [*self.actor.parameters(), *self.critic.parameters()]
        self.targets = [*self.target_actor.parameters(), *self.target_critic.parameters()]
        self.optimizer = torch.optim.Adam(self.weights, self.settings.learning_rate)

    def log_odds(self, actor, features):
        logits = scores(actor, features)
        if self.settings.masked:
            logits = logits.masked_fill(features[..., ALLOWED] == 0, -1e4)
        return logits.log_softmax(-1)

    def learn(self, features, actions, rewards, discounts, following):
        with torch.no_grad():
            odds = self.log_odds(self.target_actor, following).exp()
            target = rewards + discounts * (odds * scores(self.target_critic, following)).sum(-1)
        values, log_odds = scores(self.critic, features), self.log_odds(self.actor, features)
        critic_loss = nn.functional.mse_loss(values.gather(1, actions.long())[:, 0], target)
        regret = self.settings.entropy * log_odds - values.detach()
        actor_loss = (log_odds.exp() * regret).sum(-1).mean()
        self.optimizer.zero_grad()
        (actor_loss + critic_loss).backward()
        self.optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(self.targets, self.weights, strict=True):
                slow.lerp_(fast, self.settings.tau)


class AgentLoop:
    """Starts from the weights of a new `ActorCritic`."""

    def __init__(self, learner):
        self.agents = [Agent(learner, member) for member in range(learner.agents)]

    def learn(self, batch):
        for agent, *own in zip(self.agents, *batch, strict=True):
            agent.learn(*own)
