import pytest
import torch

from capblocks import greedy
from capblocks.models import AoANet, Inputs
from capblocks.training import SelfCriticalObjective


def test_the_greedy_baseline_is_test_time_decoding():
    torch.manual_seed(0)
    model, seen = AoANet.from_preset("tiny", 30, 6, dropout=0.5), []
    features, mask = torch.randn(4, 5, 6), (torch.arange(5) < 2).expand(4, 5)
    expected = greedy(model.eval(), features[:, :2], max_length=6).tokens

    def reward(tokens, image_index):
        seen.append(tokens)
        return tokens.float().mean(-1)

    objective = SelfCriticalObjective(model, reward, samples=2, baseline="greedy", max_length=6)
    features[:, 2:] = 100
    logged = objective.train()(Inputs(features, mask), None, torch.arange(4))
    (tokens,) = seen
    assert torch.equal(tokens[:, 2:], expected)
    assert model.training
    assert logged["baseline"].item() == pytest.approx(expected.float().mean().item())
    assert logged["reward"].item() == pytest.approx(tokens[:, :2].float().mean().item())


@pytest.mark.parametrize("dropout", [False, True])
def test_cold_samples_are_greedy_captions_unless_dropout_is_on(dropout):
    torch.manual_seed(0)
    model, seen = AoANet.from_preset("tiny", 30, 6, dropout=0.5), []
    features = torch.randn(4, 5, 6)
    expected = greedy(model.eval(), features).tokens.expand(4, 5, -1)

    def reward(tokens, image_index):
        seen.append(tokens)
        return tokens.float().mean(-1)

    objective = SelfCriticalObjective(model, reward, temperature=1e-6, dropout=dropout).train()
    objective(features, None, torch.arange(4))
    assert torch.equal(seen[0], expected) != dropout
    assert model.training
