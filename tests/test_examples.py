"""The examples are short, use public names only, and compute what they say they do."""

import ast
import copy
import runpy
from importlib import import_module
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from tokenizers import ByteLevelBPETokenizer
from torch import nn
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

from capblocks import Vocabulary, beam_search, teacher_force
from capblocks.inference import evaluate
from capblocks.models import Inputs
from capblocks.testing import check_captioner
from capblocks.tokens import BOS
from capblocks.training import train
from examples import language_model_aoa, language_model_scst, up_down
from examples.language_model_scst import CAPTIONS, draw, fine_tune
from examples.transformer import Transformer
from examples.up_down import UpDown
from tests.blocks.batches import Batch
from tests.ops.compare import assert_exact

BATCH = Batch(filler=torch.nan, lengths=((3, 3),) * 3)
each_file = pytest.mark.parametrize(
    "path", sorted(Path(up_down.__file__).parent.glob("*.py")), ids=lambda path: path.stem
)


@each_file
def test_an_example_is_under_60_lines(path):
    assert len(path.read_text("utf-8").splitlines()) < 60


@each_file
def test_an_example_uses_public_names_only(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("capblocks"):
            assert {alias.name for alias in node.names} <= {*import_module(node.module).__all__}
        elif isinstance(node, ast.Import):  # which would reach any name, unseen by this test
            assert not any(alias.name.startswith("capblocks") for alias in node.names)
        elif isinstance(node, ast.Attribute):
            assert node.attr == "__init__" or not node.attr.startswith("_")


def up_down_equations(model, previous, features):
    """One caption, over its image's real regions."""
    regions, outputs = model.project(features), []
    h1 = c1 = h2 = c2 = regions.new_zeros(regions.shape[1])
    for word in model.embed(previous):
        h1, c1 = model.attention_lstm(torch.cat([h2, regions.mean(0), word]), (h1, c1))
        scores = torch.cat([model.score((model.key(v) + model.query(h1)).tanh()) for v in regions])
        h2, c2 = model.language_lstm(torch.cat([scores.softmax(0) @ regions, h1]), (h2, c2))
        outputs.append(h2)
    return torch.stack(outputs)


def transformer_equations(model, previous, features):
    """The same with no cache, and with PyTorch's own self-attention."""
    length, regions = len(previous), model.project(features)
    x = model.embed(previous) + model.position(torch.arange(length))
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    for layer in model.layers:
        attention = nn.MultiheadAttention(x.shape[1], layer.heads, dtype=x.dtype)
        attention.in_proj_weight.data = torch.cat([layer.query.weight, layer.key_value.weight])
        attention.in_proj_bias.data = torch.cat([layer.query.bias, layer.key_value.bias])
        attention.out_proj = layer.output
        x = layer.norms[0](x + attention(x, x, x, attn_mask=future)[0])
        x = layer.norms[1](x + layer.look(x[None], regions[None])[0])
        x = layer.norms[2](x + layer.mlp(x))
    return x


EQUATIONS = {UpDown: up_down_equations, Transformer: transformer_equations}
each_captioner = pytest.mark.parametrize("kind", EQUATIONS)


def build(kind, vocab_size=BATCH.vocab):
    torch.manual_seed(0)
    options = {"heads": 2, "layers": 2} if kind is Transformer else {}
    return kind(vocab_size, BATCH.feature_dim, dim=32, **options)


def images(batch=BATCH):
    return Inputs(batch.features(batch.feature_dim), batch.mask())


@each_captioner
def test_a_captioner_obeys_the_protocol(kind):
    model = build(kind).double()
    check_captioner(model, images(), padded=images(Batch(spare=2)))
    check_captioner(model, images(Batch()).features)


@each_captioner
def test_teacher_forcing_and_beam_search_follow_the_equations(kind):
    model, inputs, captions = build(kind).double().eval(), images(), BATCH.captions()
    hidden = teacher_force(model, inputs, captions)
    found = beam_search(model, inputs, beams=3, n_best=2, min_length=4, max_length=4)

    def literal(b, caption):
        previous = F.pad(caption[:-1], (1, 0), value=BOS)
        return EQUATIONS[kind](model, previous, inputs.features[b, inputs.mask[b]])

    for b, g in (0, 0), (1, 1), (2, 1):
        assert_exact(hidden[b, g], literal(b, captions[b, g]))
        logits = model.head(literal(b, found.tokens[b, g]))
        expected = -F.cross_entropy(logits, found.tokens[b, g], reduction="none")
        assert_exact(found.log_probs[b, g], expected)


@each_captioner
def test_a_captioner_learns_with_the_stock_loop(kind, tmp_path):
    texts = ["a red dog runs", "two cats sleep", "the bus waits here", "one bird"]
    vocabulary = Vocabulary.build(texts, min_count=1)
    model = build(kind, len(vocabulary))
    items = [(3 * torch.randn(n, BATCH.feature_dim), [text]) for n, text in enumerate(texts, 1)]
    settings = {"preset": "tiny", "xe_epochs": 30, "xe_rate": 0.03, "scst_epochs": 1}
    model = train(
        {"train": items}, tmp_path, model=model, vocabulary=vocabulary, progress=False, **settings
    )
    assert list(evaluate(model, items, progress=False)[0].values()) == texts


def test_up_down_runs_as_a_script(capsys):
    runpy.run_path(up_down.__file__, run_name="__main__")
    assert capsys.readouterr().out.startswith("tensor([[[")


@pytest.fixture
def tokenizer():
    """Laid out as GPT-2's is: id 0 is "!", and the last id is the only special one."""
    bpe = ByteLevelBPETokenizer()
    texts = [*CAPTIONS, *(text for each in CAPTIONS.values() for text in each)]
    bpe.train_from_iterator(texts, vocab_size=300, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="<|end|>")
    assert tokenizer.encode("!") == [0]
    return tokenizer


@pytest.fixture
def gpt2(tokenizer):
    torch.manual_seed(0)
    ids = dict.fromkeys(["bos_token_id", "eos_token_id"], tokenizer.eos_token_id)
    sizes = {"n_positions": 32, "n_embd": 32, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **sizes, **ids)).eval()


def test_drawn_log_probabilities_are_those_of_each_prompt_alone(gpt2, tokenizer):
    tokenizer.pad_token = tokenizer.eos_token
    prompts = tokenizer(list(CAPTIONS), padding=True, padding_side="left", return_tensors="pt")
    assert not prompts.attention_mask.all()
    tokens, log_probs = draw(gpt2, prompts, tokenizer.eos_token_id, samples=2, max_length=3)
    for b, prompt in enumerate(CAPTIONS):
        text = torch.tensor(tokenizer.encode(prompt) + tokens[b, 1].tolist())
        logits = gpt2(text[None, :-1]).logits[0, -3:]
        expected = -F.cross_entropy(logits, text[-3:], reduction="none")
        torch.testing.assert_close(log_probs[b, 1], expected)


def test_id_0_is_trained_as_a_word_and_only_the_first_eos_counts(gpt2, tokenizer, monkeypatch):
    eos, (a,) = tokenizer.eos_token_id, tokenizer.encode("a")
    tokens = torch.tensor([[[a, 0, 0], [0, eos, eos]]]).repeat(2, 1, 1)
    log_probs = torch.zeros(2, 2, 3, requires_grad=True)
    monkeypatch.setattr(language_model_scst, "draw", lambda *_: (tokens, log_probs))
    next(fine_tune(gpt2, tokenizer, {"one": ["a"], "two": ["b"]}))
    assert log_probs.grad[0].sign().tolist() == [[-1, -1, -1], [1, 1, 0]]


def test_scst_raises_the_language_models_reward(gpt2, tokenizer):
    rewards = list(fine_tune(gpt2, tokenizer, CAPTIONS, steps=30, rate=1e-2, max_length=8))
    assert sum(rewards[-5:]) > 3 * sum(rewards[:5]) > 0


def test_gates_leave_a_llama_as_it_was_and_its_cache_is_right_once_they_have_moved():
    torch.manual_seed(0)
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
    sizes = {"vocab_size": 30, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    original = LlamaForCausalLM(LlamaConfig(**sizes, **heads, eos_token_id=None)).eval()
    model, ids = copy.deepcopy(original), torch.randint(3, 30, (2, 5))
    real = (torch.arange(5) >= torch.tensor([[0], [2]])).long()

    def logits(model, **options):
        options |= {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
        return torch.stack(model.generate(ids, attention_mask=real, **options).logits)

    gates = language_model_aoa.add_gates(model)
    torch.testing.assert_close(logits(model), logits(original))
    losses = list(language_model_aoa.fine_tune(model, gates, ids, learning_rate=0.01))
    assert losses[-1] < losses[0]
    assert all(weight.all() for weight in gates)
    assert not torch.allclose(logits(model), logits(original), atol=0.01)
    torch.testing.assert_close(logits(model), logits(model, use_cache=False))


def test_the_embedding_network_learns_to_prefer_each_images_own_captions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    made = runpy.run_path(str(Path(up_down.__file__).with_name("embedding_network.py")))
    own, others = (made["reward"](made["captions"].roll(n, 0), made["features"]) for n in (0, 1))
    assert own.mean() > others.mean() + 0.2
