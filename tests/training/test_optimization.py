"""The learning-rate schedules, the logit scale's steps, and going on from a saved state."""

import math

import pytest
import torch

from czsl_core.training.optimization import Optimization


def rates(optimization, steps):
    """The learning rate that each of these steps uses."""
    found = []
    for step in steps:
        optimization.step(step)
        found.append(optimization.optimizer.param_groups[0]["lr"])
    return found


def test_the_papers_schedule_halves_the_rate(loop):
    optimization = loop("csp", halve_every=2, word_lr=1.0).optimization
    assert rates(optimization, (0, 9, 10, 19, 20)) == [1, 1, 0.5, 0.5, 0.25]


@pytest.mark.parametrize(("steps", "warm_up"), [(200, 10), (20, 1), (1, 1)])
def test_the_default_schedule_is_a_warm_up_times_a_cosine(loop, steps, warm_up):
    optimization = Optimization(loop("csp", epochs=1, word_lr=1.0).method, steps, torch.float32)
    expected = [
        min(1, (step + 1) / warm_up) * (1 + math.cos(math.pi * step / steps)) / 2
        for step in range(steps)
    ]
    assert rates(optimization, range(steps)) == pytest.approx(expected)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_resumed_schedule_gives_exactly_the_unbroken_rates(loop):
    unbroken, resumed = (loop("csp", epochs=40).optimization for _ in range(2))
    resumed.load_state(resumed.state())
    assert rates(resumed, range(5, 200)) == rates(unbroken, range(200))[5:]


@pytest.mark.parametrize(("steps", "change"), [("absolute", 0.01), ("relative", 20 * 0.01)])
def test_a_step_moves_the_logit_scale_by_the_rate_or_by_that_share_of_it(loop, steps, change):
    made = loop("cams", temperature_steps=steps, lr=0.01, halve_every=1)
    made.method.log_scale.grad = torch.tensor(-3.0)
    made.optimization.step(0)
    assert made.method.log_scale.exp().item() - 20 == pytest.approx(change, rel=0.01)
