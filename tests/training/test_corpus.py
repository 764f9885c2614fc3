import torch

from capblocks.training.corpus import Corpus


def test_region_dropout_keeps_a_share_of_each_image_s_own_regions():
    items = [(torch.arange(1.0, n + 1)[:, None], "a dog") for n in (1, 4, 20)]
    corpus, seen = Corpus(items, None, min_count=1), set()
    torch.manual_seed(0)
    for _ in range(50):
        features, mask, _ = corpus.read([0, 1, 2], region_dropout=0.75)()[0].inputs
        assert mask.sum(1).tolist() == [1, 1, 5]
        assert len(features[2].unique()) == 5
        assert 1 <= features[1, 0] <= 4
        seen.update(features[2].flatten().tolist())
    assert seen == set(range(1, 21))


def test_frequencies_count_endings_and_unknown_words():
    corpus = Corpus([(torch.ones(1, 1), ["a dog", "a cat", "a"])], None, min_count=2)
    pad, bos, eos, unk, a = 1, 1, 4, 3, 4
    expected = torch.tensor([pad, bos, eos, unk, a]) / 13
    torch.testing.assert_close(corpus.log_frequencies().exp(), expected)
