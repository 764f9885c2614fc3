import pytest
import torch

from capblocks import CiderDReward, EmbeddingReward, MultiModalReward, VisualSemanticEmbedding
from capblocks.tokens import EOS, PAD

TOKENS = torch.tensor([[[4, 5, EOS, PAD], [6, 7, 8, 9]], [[EOS, 5, 5, 5], [PAD] * 4]])
INDEX = torch.tensor([2, 0])


@pytest.fixture
def network():
    torch.manual_seed(0)
    return VisualSemanticEmbedding(10, feature_dim=6, dim=8, word_dim=4, dropout=0.5)


@pytest.fixture
def reward(network):
    return EmbeddingReward(network, torch.randn(3, 8, requires_grad=True))


def test_is_the_cosine_between_a_caption_and_its_own_image(network, reward):
    expected = torch.zeros(2, 2)
    for (b, g), caption in {(0, 0): [4, 5, EOS], (0, 1): [6, 7, 8, 9], (1, 0): [EOS]}.items():
        words = network.eval().embed_captions(torch.tensor([[caption]]))[0, 0]
        image = reward.images[INDEX[b]]
        expected[b, g] = words @ image / (words.norm() * image.norm())
    torch.testing.assert_close(reward(TOKENS, INDEX), expected)


def test_stays_in_eval_mode_inside_a_module_that_trains(reward):
    assert not any(module.training for module in reward.modules())
    before = reward(TOKENS, INDEX)
    MultiModalReward(reward, reward).train()
    assert not any(module.training for module in reward.modules())
    assert reward(TOKENS, INDEX).equal(before)


def test_is_a_frozen_copy_and_leaves_the_network_trainable(network, reward):
    before = reward(TOKENS, INDEX)
    network.caption_projection.reset_parameters()
    assert reward(TOKENS, INDEX).equal(before)
    assert not any(x.requires_grad for x in [before, reward.images, *reward.parameters()])
    assert network.training
    assert all(parameter.requires_grad for parameter in network.parameters())


def test_the_multi_modal_reward_follows_the_tokens_and_never_reads_a_value(reward):
    both = MultiModalReward(CiderDReward([[[4]], [[5]], [[6]]], EOS), reward)
    scores = both(TOKENS.to("meta"), INDEX.to("meta"))
    assert (scores.shape, scores.device.type) == ((2, 2), "meta")


def test_compiles_to_one_graph(reward):
    compiled = torch.compile(reward, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(TOKENS, INDEX), reward(TOKENS, INDEX))


def test_wrong_arguments_are_named(network, reward):
    with pytest.raises(ValueError, match=r"images must have shape \[images, 8\], got \[3, 6\]"):
        EmbeddingReward(network, torch.ones(3, 6))
    with pytest.raises(IndexError, match="from 0 to 2, got 3"):
        reward(TOKENS, INDEX + 1)


def test_live_features_give_what_the_table_of_images_gives():
    torch.manual_seed(0)
    network, tokens = VisualSemanticEmbedding(20, 6, 8).eval(), torch.randint(4, 20, (2, 3, 5))
    features, mask = torch.randn(2, 4, 6), torch.tensor([[1, 1, 0, 0], [1, 1, 1, 1]]).bool()
    expected = EmbeddingReward(network, network.embed_images(features, mask))(
        tokens, torch.arange(2)
    )
    live = EmbeddingReward(network)
    torch.testing.assert_close(live(tokens, (features, mask)), expected)
    torch.testing.assert_close(live(tokens[1:], features[1:]), expected[1:])
    with pytest.raises(TypeError, match="pass features, not an index"):
        live(tokens, torch.arange(2))
