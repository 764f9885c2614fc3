import json

import pytest
import torch

from capblocks.errors import InputError
from capblocks.inference.batches import BatchDecoder
from capblocks.models import MODELS, CaptionModel
from capblocks.training import Recipe, objectives
from capblocks.training.corpus import Corpus
from capblocks.training.tracking import Trackers
from tests.data.samples import assert_same_weights, train_quickly

CLASSES = {"entities": ["Circle", "square"], "interactions": ["above", "left"]}

UNKNOWN_CLASSES = {"entities": ["zebra"], "interactions": []}


def history(run):
    return json.loads((run / "history.json").read_text())


@pytest.mark.parametrize("baseline", ["greedy", "leave-one-out"])
@pytest.mark.parametrize("name", MODELS)
def test_each_model_goes_through_all_phases_and_logs_each_term(data, tmp_path, name, baseline):
    options = {"scst_epochs": 1, "reward": "multi-modal", "embedding_epochs": 1}
    model = train_quickly(data, tmp_path, model=name, baseline=baseline, **options)
    assert [entry["phase"] for entry in history(tmp_path)] == ["xe", "embedding", "scst"]
    logged = history(tmp_path)[-1]["train"]
    assert logged["reward"] == pytest.approx(0.7 * logged["language"] + 0.3 * logged["vision"])
    assert logged["advantage"] == pytest.approx(logged["reward"] - logged["baseline"], abs=1e-6)
    loaded = CaptionModel.from_pretrained(tmp_path / "model")
    assert_same_weights(loaded, model.cpu())
    assert (type(loaded), loaded.vocabulary) == (MODELS[name], model.vocabulary)
    triplets = {"kind": "shapes"} if name == "scene-graph-aoa" else None
    assert loaded.preprocessing == {"features": {"kind": "shapes"}, "triplets": triplets}


def test_scst_starts_at_its_own_rate_with_a_new_optimiser(data, tmp_path, monkeypatch):
    steps, step = [], torch.optim.AdamW.step

    def noting(optimizer, *args):
        steps.append((pytest.approx(float(optimizer.param_groups[0]["lr"])), bool(optimizer.state)))
        return step(optimizer, *args)

    monkeypatch.setattr(torch.optim.AdamW, "step", noting)
    schedule = {"schedule": "step", "warm_up": 0, "decay": 0.5, "decay_every": 1}
    train_quickly(data, tmp_path, xe_epochs=2, scst_epochs=1, scst_rate=1e-5, **schedule)
    assert steps == [(1e-2, False), (5e-3, True), (1e-5, False)]


def test_the_best_epoch_is_returned_and_saved_and_patience_ends_a_phase(
    data, tmp_path, monkeypatch
):
    scores, weights = iter([0.1, 0.5, 0.2, 0.5, 0.4]), []

    def validate(model, **_):
        weights.append(model.head.weight.detach().cpu().clone())
        return {"CIDEr-D": next(scores)}

    monkeypatch.setattr("capblocks.training.phases.caption_scores", validate)
    model = train_quickly(data, tmp_path, xe_epochs=9, patience=2, scst_epochs=1)
    assert [entry["phase"] for entry in history(tmp_path)] == ["xe"] * 4 + ["scst"]
    assert [torch.equal(model.head.weight.cpu(), w) for w in weights] == [0, 1, 0, 0, 0]
    assert_same_weights(CaptionModel.from_pretrained(tmp_path / "model"), model.cpu())


def test_the_attention_losses_are_weighted_into_the_loss(data, tmp_path):
    train_quickly(data, tmp_path, model="context-aware", attention_weight=0.5, word_classes=CLASSES)
    logged = history(tmp_path)[0]["train"]
    assert min(logged.values()) > 0
    attention = logged["entity"] + logged["interaction"]
    assert logged["loss"] == pytest.approx(logged["cross-entropy"] + 0.5 * attention)


def test_scheduled_sampling_rises_evenly_and_captions_stay_whole(data, tmp_path, monkeypatch):
    calls, teacher_force = [], objectives.teacher_force

    def noting(model, inputs, captions, **options):
        calls.append((float(options["scheduled_sampling"]), captions.shape[-1]))
        return teacher_force(model, inputs, captions, **options)

    monkeypatch.setattr(objectives, "teacher_force", noting)
    train_quickly(data, tmp_path, xe_epochs=3, scheduled_sampling=0.5, max_length=3)
    longest = max(len(text.split()) for example in data["train"] for text in example.captions)
    assert calls == [(0, longest + 1), (0.25, longest + 1), (0.5, longest + 1)]


def test_word_vectors_start_the_triplet_encoder(data, tmp_path):
    glove = tmp_path / "glove.txt"
    glove.write_text("circle 1 2 3\nzebra 4 5 6\n")
    options = {"model": "scene-graph-aoa", "word_vectors": glove, "xe_rate": 0}
    with pytest.raises(InputError, match=r"glove\.txt.*word_dim"):
        train_quickly(data, tmp_path / "run", **options)
    (strangers := tmp_path / "strangers.txt").write_text("zebra 4 5 6\n")
    with pytest.raises(InputError, match=r"strangers\.txt.* none of"):
        train_quickly(data, tmp_path / "run", **options | {"word_vectors": strangers})
    model = train_quickly(data, tmp_path / "run", model_options={"word_dim": 3}, **options)
    (circle,) = model.triplet_vocabulary.ids(["circle"])
    assert model.triplets.embedding.weight[circle].tolist() == [1, 2, 3]


@pytest.mark.parametrize("phase", ["xe", "embedding", "scst"])
def test_divergence_stops_the_run_and_names_the_rate(data, tmp_path, phase):
    options = {f"{phase}_rate": 4e9, f"{phase}_batch_size": 2, "weight_decay": 4e9}
    calm = {"xe_rate": 0, "embedding_rate": 0, "scst_epochs": 1, "reward": "multi-modal"}
    with pytest.raises(InputError, match=f"diverged in {phase} 1.*lower {phase}_rate"):
        train_quickly(data, tmp_path, **calm | options)
    assert (tmp_path / "model").exists() == (phase != "xe")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"xe_epoch": 1}, "did you mean xe_epochs"),
        ({"xe_epochs": 1.5}, "xe_epochs must be a whole number"),
        ({"xe_epochs": True}, "xe_epochs must be a whole number"),
        ({"xe_rate": "fast"}, "xe_rate must be a number"),
        ({"alpha": float("nan")}, "alpha must be a finite number"),
        ({"alpha": 2}, "alpha must be at most 1, got 2"),
        ({"beams": 0}, "beams must be at least 1"),
        ({"reward": "bleu"}, "reward must be 'cider', 'multi-modal' or 'image-text'"),
        ({"samples": 1}, "at least 2"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"tensorboard": "yes"}, "tensorboard must be true or false"),
        ({"min_count": 999}, "lower min_count"),
        ({"model": "aoa-net"}, "did you mean aoanet"),
        ({"preset": "huge"}, "no preset 'huge'"),
        ({"model": torch.nn.Identity(), "preset": "tinny"}, "did you mean tiny"),
        ({"model_options": {"layer": 1}}, "did you mean layers"),
        ({"model_options": {"dim": "wide"}}, "dim must be a whole number"),
        ({"model_options": {"heads": 5}}, "heads"),
        ({"word_vectors": "glove.txt"}, "only scene-graph-aoa"),
        ({"attention_weight": 1}, "--word-classes"),
        ({"word_classes": CLASSES}, "set attention_weight"),
        ({"attention_weight": 1, "word_classes": CLASSES}, "needs the context-aware model"),
        ({"attention_weight": 1, "word_classes": {"entities": []}}, "under 'interactions'"),
        (
            {"attention_weight": 1, "word_classes": CLASSES | {"entities": ["Left"]}},
            "'left' as an entity and as an interaction",
        ),
        (
            {"model": "context-aware", "attention_weight": 1, "word_classes": UNKNOWN_CLASSES},
            "none of the word classes' words",
        ),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train_quickly(data, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_run_knows_its_word_vectors_and_not_its_random_weights(data, tmp_path, monkeypatch):
    (glove := tmp_path / "glove.txt").write_text("circle 1 2 3\n")
    options = {"model": "scene-graph-aoa", "word_vectors": glove, "model_options": {"word_dim": 3}}
    model = train_quickly(data, tmp_path / "run", **options)
    monkeypatch.setattr(torch, "manual_seed", lambda seed: None)  # other random weights
    assert_same_weights(train_quickly(data, tmp_path / "run", **options), model)
    glove.write_text("circle 1 2 4\n")
    with pytest.raises(InputError, match="starting weights"):
        train_quickly(data, tmp_path / "run", **options)


def test_regions_are_left_out_in_all_phases_but_the_embeddings(data, tmp_path, monkeypatch):
    read, shares = Corpus.read, []

    def noted(self, indices, region_dropout=0, **options):
        shares.append(region_dropout)
        return read(self, indices, region_dropout, **options)

    monkeypatch.setattr(Corpus, "read", noted)
    options = {"reward": "multi-modal", "embedding_epochs": 1, "scst_epochs": 1}
    train_quickly({"train": data["train"]}, tmp_path, region_dropout=0.5, **options)
    assert shares == [0.5, 0, 0, 0.5]  # the second batch is for the images' pooled features


@pytest.mark.parametrize(
    ("model", "preset", "length"),
    [("scene-graph-aoa", "paper", 20), ("context-aware", "paper-table", 12)],
)
def test_the_papers_draw_one_sample_against_the_greedy_caption(model, preset, length):
    recipe = Recipe.of(model, preset, {})
    assert (recipe.samples, recipe.baseline, recipe.decoding.max_length) == (1, "greedy", length)


def test_validation_decodes_as_the_recipe_says(data, tmp_path, monkeypatch):
    generate, used = BatchDecoder.captions, []
    monkeypatch.setattr(BatchDecoder, "captions", lambda *x: used.append(x[-1]) or generate(*x))
    train_quickly(data, tmp_path, beams=2, length_penalty=1.5)
    assert [(x.beams, x.max_length, x.length_penalty) for x in used] == [(2, 8, 1.5)]


def test_the_steps_that_trackers_are_given_never_go_back(data, tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(Trackers, "log", lambda self, group, values, step: steps.append(step))
    train_quickly(data, tmp_path, xe_epochs=2, scst_epochs=1)
    assert steps == sorted(steps)
    assert len(set(steps)) == steps[-1] >= 3
