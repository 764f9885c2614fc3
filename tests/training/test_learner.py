import pytest
import torch

from capblocks.training.team import Team
from tests.training.gradients import batch_on, build, gradient_in_parts, learning, plain_gradient


@pytest.mark.parametrize("name", ["xe", "attention", "scst"])
def test_accumulating_gives_the_whole_batch_s_gradient(name):
    team = Team()
    expected = plain_gradient(name, team.device)
    found = gradient_in_parts(name, team, [[0, 1], [2], [3, 4]])
    assert (found - expected).norm() < 1e-5 * expected.norm()


def test_the_average_follows_the_weights_with_a_growing_window():
    objective, model = build("xe")
    model.register_buffer("statistic", torch.zeros(()))
    team, expected = Team(), 0
    with learning(objective, model, team, average_over=2) as learner:
        for step in range(1, 15):
            model.statistic += 1
            learner.step([batch_on(team.device, [0, 1])])
            share = 10 / (9 + step) if step < 11 else 1 / 2
            expected = (1 - share) * expected + share * model.head.weight.detach()
    torch.testing.assert_close(learner.averaged.head.weight, expected)
    assert not torch.allclose(model.head.weight, expected)
    assert learner.averaged.statistic == 14


def test_gradients_are_clipped_after_they_are_accumulated():
    objective, model = build("xe")
    with learning(objective, model, team := Team(), clip_norm=1e-3) as learner:
        learner.step([batch_on(team.device, part) for part in ([0, 1], [2, 3])])
        moments = [state["exp_avg"] for state in learner.optimizer.state.values()]
    assert torch.nn.utils.get_total_norm(moments).item() == pytest.approx(1e-4, rel=1e-3)
