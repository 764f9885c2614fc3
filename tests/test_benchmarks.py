"""Both sides of every benchmark row compute the same thing, and the figures are reported whole."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from benchmarks import __main__ as command
from benchmarks import report
from benchmarks.contest import Contest, disagreement
from benchmarks.launches import count
from benchmarks.rows import GRAPHED, ROWS
from benchmarks.training import time_training
from benchmarks.workload import Workload
from capblocks.files import read_json

CPU = torch.device("cpu")
SMALL = Workload(CPU, torch.float32, images=2, regions=12, ragged=True)
# A row listed again only changes its size, and the metrics have their own comparison.
BUILDERS = {name: build for name, build in reversed(ROWS) if name != "score"}


@pytest.mark.parametrize("name", BUILDERS)
def test_both_sides_agree(name):
    torch.manual_seed(0)
    if (contest := BUILDERS[name](SMALL)) is None:
        pytest.skip("this row needs a GPU or a package that isn't here")
    assert disagreement(contest) <= contest.tolerances[torch.float32]


def test_a_wrong_side_is_noticed():
    contest = BUILDERS["hinge-loss"](SMALL)
    ours, theirs = contest.results()
    wrong = replace(contest, results=lambda: ([1.01 * x for x in ours], theirs))
    assert disagreement(wrong) > contest.tolerances[torch.float32]


@pytest.mark.parametrize("name", ["up-down-xe", "aoanet-beam5", "relation-attention"])
def test_a_graphed_row_has_an_eager_form_with_the_same_operations(name):
    contest = dict(GRAPHED)[name](replace(SMALL, graphed=True, words=2))
    operations = []
    for side in contest.ours, contest.eager:
        with torch.autograd.profiler.profile() as profile:
            side()
        operations.append(sorted(event.name for event in profile.function_events))
    assert operations[0] == operations[1] != []


def test_rows_are_written_in_the_order_asked_and_go_on_past_a_disagreement(tmp_path, monkeypatch):
    def row(name, answer):
        return name, lambda _: Contest("", int, int, lambda: ([answer], [1.0])), {}

    monkeypatch.setattr(command, "ALL", [row("a1", 1), row("a2", 1), row("wrong", 2), row("b", 1)])
    monkeypatch.setattr(command, "matmul_ceiling", lambda *_: 1e9)
    options = "b wrong a* --skip a1 --device cpu --dtype float32 --seconds 0 --json"
    with pytest.raises(SystemExit, match="these rows failed: wrong in"):
        command.main([*options.split(), str(tmp_path / "rows.json")])
    assert [row["name"] for row in read_json(tmp_path / "rows.json")] == ["b", "a2"]


def test_training_is_timed_and_reported(tmp_path):
    rows = list(time_training(tmp_path, steps=1, feature_dim=8, dim=16, words=30))
    assert [row["name"] for row in rows] == ["train-xe", "train-scst"]
    page = report.rendered("<!-- table: rows -->\n<!-- end -->", rows)
    assert page.count(" ms |") == 2


def test_the_table_has_a_column_only_for_what_was_measured():
    def row(name, dtype, speedup):
        facts = {"hardware": "GPU", "torch": "", "python": "", "threads": 1, "cpu_capability": ""}
        common = {"work": "w", "against": "it", "device": "cuda", "environment": facts}
        return {"name": name, "dtype": dtype, "speedup": speedup, "seconds": {"ours": 1}, **common}

    rows = [row("aoanet-xe", "float32", 2), row("aoanet-xe-cuda-graph", "bfloat16", 3)]
    page = report.rendered("<!-- table: headlines -->\n<!-- end -->", rows).splitlines()
    assert page[2] == "| Speed-up of | Against | GPU, float32 | GPU, bfloat16, as a CUDA graph |"
    assert page[4:6] == ["| AoANet's cross-entropy step | it | 2.0× | 3.0× |", ""]


LSTM, X = torch.nn.LSTMCell(4, 4), torch.ones(2, 1, 3, 4)
BFLOAT16 = torch.autocast("cpu", torch.bfloat16)


@pytest.mark.parametrize(
    ("function", "kernels", "syncs"),
    [
        (lambda: X.transpose(0, 1)[0].detach(), 0, 0),
        (lambda: X.neg() if X.is_cuda and not X.is_cpu else None, 1, 0),
        (lambda: F.dropout(X, 0.5), 1, 0),
        (lambda: F.scaled_dot_product_attention(X, X, X, dropout_p=0.5), 1, 0),
        (lambda: LSTM(X[0, 0], (X[0, 0], X[0, 0])), 3, 0),  # two products and the cell
        (torch.inference_mode()(lambda: LSTM(X[0, 0], (X[0, 0], X[0, 0]))), 3, 0),
        (BFLOAT16(lambda: X.bfloat16().exp()), 3, 0),  # CUDA's autocast casts it back
        (lambda: X.sum().item(), 1, 1),
        (lambda: X[X > 0], 2, 1),
        (lambda: X.tolist(), 0, 1),
        (lambda: torch.tensor([1, 2]), 0, 1),
    ],
)
def test_kernels_and_waits_are_counted_as_on_cuda(function, kernels, syncs):
    counts = count(function).summary()
    assert (counts["kernels"], counts["syncs"]) == (kernels, syncs)


def test_counting_leaves_pytorch_as_it_was():
    before = LSTM(X[0, 0])[0]
    count(lambda: LSTM(X[0, 0])[0].sum().backward())
    assert X.is_cpu
    assert torch.equal(LSTM(X[0, 0])[0], before)
