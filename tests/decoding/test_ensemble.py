import pytest
import torch

from capblocks import Ensemble, Vocabulary, beam_search, teacher_force
from capblocks.inference import evaluate
from capblocks.models import AoANet, ContextAwareCaptioner
from capblocks.testing import check_captioner

WORDS = Vocabulary(["red", "dog", "runs", "cat"])


@pytest.fixture
def members():
    torch.manual_seed(0)
    wide = AoANet.from_preset("tiny", len(WORDS), 6, dim=96)
    return [wide.eval(), ContextAwareCaptioner.from_preset("tiny", len(WORDS), 6).eval()]


def test_it_is_a_captioner(members):
    check_captioner(Ensemble(members), torch.randn(3, 5, 6))


def test_its_probabilities_are_the_members_mean(members):
    ensemble, features = Ensemble(members), torch.randn(2, 5, 6)
    found = beam_search(ensemble, features, 3, n_best=2, max_length=5)
    mean = sum(member(features, found.tokens).double().softmax(-1) for member in members) / 2
    logits = ensemble.head(teacher_force(ensemble, features, found.tokens))
    torch.testing.assert_close(logits.softmax(-1), mean.float())
    chosen = mean.gather(-1, found.tokens[..., None])[..., 0].log()
    torch.testing.assert_close(found.log_probs, chosen.float() * found.mask)


def test_its_attention_is_the_mean_of_the_members_that_have_each_kind(members):
    features, captions = torch.randn(2, 5, 6), torch.randint(4, 8, (2, 3, 4))
    both, first, second = (
        teacher_force(model, features, captions, return_attention=True)[1]
        for model in (Ensemble(members), *members)
    )
    torch.testing.assert_close(
        both, second | {"regions": (first["regions"] + second["regions"]) / 2}
    )


def test_copies_of_one_model_caption_as_it_does(members):
    model, items = members[0], [(torch.randn(5, 6), ["red dog"]) for _ in range(3)]
    model.vocabulary = WORDS
    twice = Ensemble([model, model])
    assert evaluate(twice, items, progress=False)[0] == evaluate(model, items, progress=False)[0]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("vocabulary", [WORDS, Vocabulary(WORDS.words[::-1])], "same vocabulary"),
        ("preprocessing", [{"features": {"size": n}} for n in (1, 2)], "same source of features"),
        ("head", [torch.nn.Linear(4, n) for n in (8, 9)], "same number of words"),
    ],
)
def test_members_that_disagree_are_refused(members, name, values, message):
    for member, value in zip(members, values, strict=True):
        setattr(member, name, value)
    with pytest.raises(ValueError, match=message):
        Ensemble(members)
