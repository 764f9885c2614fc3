import pytest
import torch

from capblocks import VisualSemanticEmbedding
from capblocks.tokens import EOS, PAD


def test_what_follows_the_first_eos_is_ignored_even_outside_the_vocabulary():
    network = VisualSemanticEmbedding(9, 4, 8, word_dim=4)
    tokens = torch.tensor([[[5, EOS, PAD, PAD], [5, EOS, 7, EOS], [5, EOS, -1, 99]]])
    captions = network.embed_captions(tokens)[0]
    torch.testing.assert_close(captions, captions[:1].expand(3, -1))


def test_another_vocabulary_may_use_one_id_to_end_and_to_pad():
    network = VisualSemanticEmbedding(9, 4, 8, word_dim=4, eos=0, pad=0)
    tokens = torch.tensor([[[5, EOS, 6, 0, 0], [5, EOS, 6, 0, 8], [5, EOS, 7, 0, 0]]])
    first, same, different = network.embed_captions(tokens)[0]
    torch.testing.assert_close(first, same)
    assert not torch.allclose(first, different)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_it_saves_and_loads_whole(dtype, tmp_path):
    options = {"word_dim": 5, "dropout": 0.3, "eos": 7, "pad": 9, "dtype": dtype}
    network = VisualSemanticEmbedding(20, 6, 8, **options).eval()
    features, tokens = torch.randn(4, 3, 6, dtype=dtype), torch.randint(5, 11, (4, 2, 6))
    network.standardize_like(features.mean(1) + 3)
    network.save_pretrained(folder := tmp_path / "new" / "network")
    network.save_pretrained(folder)
    loaded = VisualSemanticEmbedding.from_pretrained(folder)
    torch.testing.assert_close(loaded(features, tokens), network(features, tokens), atol=0, rtol=0)
    assert loaded.dropout.p == 0.3
    (folder / "config.json").write_text("{}")
    with pytest.raises(ValueError, match="is not an embedding network"):
        network.save_pretrained(folder)
