"""Train an outside algorithm, Stable-Baselines3's PPO, on Wayside's Gymnasium environment."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from wayside.learning.envs import OffloadingEnv

settings = {"scenario": "highway", "episode_s": 2}
training = make_vec_env(OffloadingEnv, n_envs=16, seed=0, env_kwargs=settings)
model = PPO("MlpPolicy", training, 1e-3, n_steps=128, batch_size=256, gamma=0.5, seed=0)

for steps in (0, 50_000):
    model.learn(steps)
    test = make_vec_env(OffloadingEnv, n_envs=3, seed=100, env_kwargs=settings)
    reward, _ = evaluate_policy(model, test, n_eval_episodes=3)
    print(f"After {steps:,} decisions, an episode costs {-reward:.0f}")
