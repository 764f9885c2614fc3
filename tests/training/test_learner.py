import pytest
import torch

from capblocks.training import Recipe
from capblocks.training.learner import Learner
from capblocks.training.team import Team
from tests.training.gradients import CORPUS, build, gradient_in_parts, plain_gradient


@pytest.mark.parametrize("name", ["xe", "attention", "scst"])
def test_accumulating_gives_the_whole_batch_s_gradient(name):
    team = Team()
    expected = plain_gradient(name, team.device)
    found = gradient_in_parts(name, team, [[0, 1], [2], [3, 4]])
    assert (found - expected).norm() < 1e-5 * expected.norm()


def test_the_average_follows_the_weights_with_a_growing_window():
    objective, model = build("xe")
    model.register_buffer("statistic", torch.zeros(()))
    learner, expected = Learner(objective, model, Recipe(average_over=2), Team()), 0
    for step in range(1, 15):
        model.statistic += 1
        learner.step([CORPUS.batch([0, 1])], 1e-2)
        share = 10 / (9 + step) if step < 11 else 1 / 2
        expected = (1 - share) * expected + share * model.head.weight.detach()
    torch.testing.assert_close(learner.averaged.head.weight, expected)
    assert not torch.allclose(model.head.weight, expected)
    assert learner.averaged.statistic == 14


def test_gradients_are_clipped_after_they_are_accumulated():
    objective, model = build("xe")
    learner = Learner(objective, model, Recipe(clip_norm=1e-3), Team())
    learner.step([CORPUS.batch([0, 1]), CORPUS.batch([2, 3])], 1e-2)
    moments = [state["exp_avg"] for state in learner.optimizer.state.values()]
    assert torch.nn.utils.get_total_norm(moments).item() == pytest.approx(1e-4, rel=1e-3)
