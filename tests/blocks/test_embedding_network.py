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
