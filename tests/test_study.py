"""The study runs from end to end, and its tables say what its results do."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from benchmarks.study import measure, report
from benchmarks.study.__main__ import main
from benchmarks.study.trials import TRIALS
from capblocks.data import Example
from capblocks.files import read_json
from capblocks.models import AoANet
from capblocks.tokens import PAD
from capblocks.training.corpus import Corpus
from tests.data.samples import contents, draw_scenes, prepare_scenes

QUICK = {"preset": "tiny", "embedding_epochs": 1, "progress": False}


def result(cider, loss):
    diagnostics = {"mean_length": 9, "distinct": 1, "bad_endings": 0}
    return {"signature": "", "diagnostics": diagnostics, "images": {"CIDEr-D": cider, "loss": loss}}


def test_trials_are_trained_measured_and_then_left_alone(tmp_path, monkeypatch):
    data = prepare_scenes(draw_scenes(tmp_path / "scenes"), tmp_path / "data").folder
    (classes := tmp_path / "classes.json").write_text(
        '{"entities": ["circle", "square"], "interactions": ["above", "left", "below", "right"]}'
    )
    monkeypatch.setattr(measure, "WORD_CLASSES", classes)
    monkeypatch.setitem(TRIALS, "context-full", TRIALS["context-full"]._replace(grid=None))
    runs, folder = tmp_path / "runs", tmp_path / "results"
    names = ["alpha-0.4-*", "graph-lstm", "context-full"]
    command = [str(data), *names, f"--runs={runs}", f"--results={folder}"]
    main(command, **QUICK)
    results, files = report.load(folder), contents(runs)
    assert set(results) == {"alpha-0.4-0", "graph-lstm", "context-full"}
    assert read_json(runs / "alpha-0.4-0/run.json")["identity"]["alpha"] == 0.4
    assert results["alpha-0.4-0"]["recalls"]["recall@5"] == 1  # of four images
    assert all(0 < share < 1 for share in results["context-full"]["region_shares"].values())
    best = max(epoch["score"] for epoch in read_json(runs / "graph-lstm/history.json"))
    assert np.mean(results["graph-lstm"]["images"]["CIDEr-D"]) == pytest.approx(best, abs=1e-4)
    main(command, **QUICK)
    assert (report.load(folder), contents(runs)) == (results, files)


def test_a_misspelt_trial_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["data", "aoanet-9"])
    assert "no trial 'aoanet-9'" in capsys.readouterr().err


def test_a_coarse_cell_is_the_mean_of_its_neighbourhood():
    features = np.arange(32, dtype=np.float16).reshape(16, 2)
    pooled = measure.CoarseGrid([Example(features)], 2)[0].features
    assert pooled.tolist() == features.reshape(2, 2, 2, 2, 2).mean((1, 3)).reshape(4, 2).tolist()


def test_an_images_loss_is_per_token_of_all_its_captions():
    examples = [Example(torch.randn(3, 4), c) for c in (["a dog", "a red dog runs"], ["a cat"])]
    corpus = Corpus(examples, None, 1)
    model = AoANet.from_preset("tiny", len(corpus.vocabulary), 4).eval()
    inputs, captions, _ = corpus.batch([0, 1])
    expected = [
        cross_entropy(logits.flatten(0, 1), words.flatten(), ignore_index=PAD).item()
        for logits, words in zip(model(inputs, captions).detach(), captions, strict=True)
    ]
    assert measure.image_losses(model, corpus) == pytest.approx(expected, rel=1e-5)


def test_differences_are_paired_and_seeds_averaged():
    noise = np.random.default_rng(0).random(50)
    results = {
        "a": result(noise, noise),
        "b": result(noise + 0.01, noise[::-1]),
        "c": result(noise + 0.03, noise[::-1]),
    }
    rows = [("ours", ["b", "c"], "theirs", ["a"]), ("absent", ["d"], "theirs", ["a"])]
    *_, ours, absent = report.comparison(results, rows, ["CIDEr-D", "loss"], {}).splitlines()
    assert "| **+2.0 (2.0 to 2.0)** |" in ours
    assert "| +0.000 (−" in ours
    assert "not run" in absent


def test_the_tables_are_made_from_the_results():
    page = report.PAGE.read_text("utf-8")
    assert report.rendered(page, report.load()) == page
