"""Policy-gradient learning of CartPole by Ray actors, with RMSProp on Oarlock's servers.

Each actor plays a few episodes with the newest weights and pushes their gradient. The servers
update once the first two of the three have reported, so the slowest holds nobody up.
"""

import numpy as np
import ray
from numpy.typing import NDArray

from oarlock.direct import Client
from oarlock.ray import Cluster, Resources, Worker

Array = NDArray[np.floating]

ACTORS, QUORUM, UPDATES = 3, 2, 60
EPISODES, MAX_STEPS, DISCOUNT, HIDDEN = 16, 200, 0.98, 16
RMSPROP = {"kind": "rmsprop", "learning_rate": 0.01}

# The cart and pole of Barto, Sutton and Anderson (1983), in SI units.
GRAVITY, CART_MASS, POLE_MASS, HALF_POLE, FORCE, TICK = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
TRACK_END, MAX_TILT = 2.4, np.radians(12)


def advance(states: Array, pushes_right: NDArray[np.bool_]) -> Array:
    """Each row is a cart's position and speed, and its pole's tilt and spin."""
    _, speed, tilt, spin = states.T
    mass, sine, cosine = CART_MASS + POLE_MASS, np.sin(tilt), np.cos(tilt)
    drive = (np.where(pushes_right, FORCE, -FORCE) + POLE_MASS * HALF_POLE * spin**2 * sine) / mass
    turn = (GRAVITY * sine - cosine * drive) / (HALF_POLE * (4 / 3 - POLE_MASS * cosine**2 / mass))
    acceleration = drive - POLE_MASS * HALF_POLE * turn * cosine / mass
    return states + TICK * np.stack([speed, acceleration, spin, turn], axis=1)


def play(weights: dict[str, Array], random: np.random.Generator) -> tuple[float, dict[str, Array]]:
    """Gives the episodes' mean reward, and the gradient that raises it."""
    states: Array = random.uniform(-0.05, 0.05, (EPISODES, 4))
    is_up: NDArray[np.bool_] = np.ones(EPISODES, bool)
    steps: list[tuple[NDArray[np.generic], ...]] = []
    while is_up.any() and len(steps) < MAX_STEPS:
        hidden = np.tanh(states @ weights["inner"])
        chance = 1 / (1 + np.exp(-hidden @ weights["outer"]))
        pushes_right = random.random(EPISODES) < chance
        steps.append((states, hidden, pushes_right - chance, is_up))
        states = np.where(is_up[:, None], advance(states, pushes_right), states)
        is_up = is_up & (np.abs(states[:, 0]) < TRACK_END) & (np.abs(states[:, 2]) < MAX_TILT)
    seen, hidden, surprise, played = map(np.array, zip(*steps, strict=True))

    # Every step earns 1. A step's advantage is its return against the other episodes' then.
    returns = (1 - DISCOUNT ** (played.sum(0) - np.arange(len(steps))[:, None]).clip(0)) * played
    advantage = returns - returns.mean(1, keepdims=True)
    of_logit = (-surprise * advantage)[played] / played.sum()
    of_hidden = np.outer(of_logit, weights["outer"]) * (1 - hidden[played] ** 2)
    gradient = {"inner": seen[played].T @ of_hidden, "outer": hidden[played].T @ of_logit}
    return played.sum() / EPISODES, gradient


def learn(worker: Worker) -> list[tuple[int, float]]:
    """Gives the reward that this actor met after each number of updates."""
    client = Client(worker.servers, worker=worker.index, workers=worker.count, quorum=QUORUM)
    inner = np.random.default_rng(0).normal(size=(4, HIDDEN))
    client.create_dense("inner", inner, optimizer=RMSPROP)
    client.create_dense("outer", np.zeros(HIDDEN), optimizer=RMSPROP)
    random, rewards = np.random.default_rng(1 + worker.index), []
    while True:
        reward, gradient = play(dict(client.get_weights()), random)
        rewards.append((client.updates, reward))
        if client.updates >= UPDATES:
            return rewards
        client.push(gradient)


def main() -> None:
    ray.init()
    light = Resources(cpus=0.25)
    with Cluster(1, ACTORS, server_resources=light, trainer_resources=light) as cluster:
        rewards = [pair for pairs in cluster.run(learn) for pair in pairs or []]
    for updates in range(0, UPDATES + 1, 10):
        reward = np.mean([reward for after, reward in rewards if after == updates])
        print(f"after {updates} updates: reward {reward:.0f}")


if __name__ == "__main__":
    main()
