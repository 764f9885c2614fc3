"""The public loop, on an objective that has nothing to do with captions."""

import copy
import math
import threading
from functools import partial

import pytest
import torch
from accelerate.tracking import GeneralTracker
from torch import nn
from torch.optim import SGD
from torch.utils.data import TensorDataset

from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.training import fit
from capblocks.tuned import static_shapes
from tests.data.samples import assert_same_weights

X = torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
DATA = TensorDataset(X, X @ torch.tensor([1.0, -2.0, 3.0]))
FLOATS = "float16", "float32"
PLAIN = {"schedule": "step", "decay": 1, "warm_up": 0, "clip_norm": 0}


class Regression(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.line = nn.Sequential(nn.Dropout(dropout), nn.Linear(3, 1))

    def forward(self, x, y):
        return (self.line(x)[:, 0] - y).square().mean()


class Noisy:
    def __init__(self):
        self.threads = set()

    def __len__(self):
        return len(DATA)

    def __getitem__(self, index):
        self.threads.add(threading.current_thread())
        return {"x": DATA[index][0] + torch.randn(3), "y": DATA[index][1]}


def run(objective, data, out, **options):
    usual = {"epochs": 3, "precision": "float32", "device": "cpu", "progress": False}
    return fit(objective, data, out, **usual | options)


@pytest.mark.parametrize("accumulate", [1, 5])
@pytest.mark.parametrize("form", ["class", "name", "partial", "function", "instance"])
def test_it_takes_the_steps_of_a_plain_loop(tmp_path, form, accumulate):
    ours, expected = Regression(), Regression()
    optimizer = SGD(expected.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        expected(*DATA.tensors).backward()
        optimizer.step()
    options = {
        "class": {"optimizer": SGD, "learning_rate": 0.1},
        "name": {"optimizer": "SGD", "learning_rate": 0.1},
        "partial": {"optimizer": partial(SGD, lr=0.1)},
        "function": {"optimizer": lambda parameters: SGD(parameters, lr=0.1)},
        "instance": {"optimizer": SGD(ours.parameters(), lr=0.1)},
    }[form]
    run(ours, DATA, tmp_path, accumulate=accumulate, **PLAIN, **options)
    torch.testing.assert_close(ours.state_dict(), expected.state_dict())


def test_each_group_follows_the_schedule_and_the_optimiser_is_left_as_given(tmp_path):
    objective, rates = Regression(), []
    weight, bias = objective.parameters()
    optimizer = SGD([{"params": [weight]}, {"params": [bias], "lr": 0.01}], lr=0.1, momentum=0.9)
    before = copy.deepcopy(optimizer.state_dict())
    optimizer.register_step_pre_hook(lambda o, *_: rates.extend(g["lr"] for g in o.param_groups))
    run(objective, DATA, tmp_path, epochs=4, optimizer=optimizer, warm_up=0.25)
    factors = [(1 + math.cos(math.pi * t / 8)) / 2 * min(1, t / 2) for t in (1, 3, 5, 7)]
    assert rates == pytest.approx([rate * x for x in factors for rate in (0.1, 0.01)])
    assert optimizer.state_dict() == before


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(("kind", "step"), [("step", 1), ("step", 3), ("step", 4), ("epoch", 6)])
def test_a_callback_stops_a_run_that_then_resumes_exactly(tmp_path, kind, step, precision):
    options, seen = {"batch_size": 4, "average_over": 3, "precision": precision}, []
    expected = run(Regression(0.5), Noisy(), tmp_path / "calm", **options)
    callbacks = [lambda event: (event.kind, event.step) == (kind, step), seen.append]
    run(Regression(0.5), Noisy(), tmp_path / "run", callbacks=callbacks, **options)
    assert (seen[-1].step, read_json(tmp_path / "run/run.json")["finished"]) == (step, False)
    found = run(Regression(0.5), Noisy(), tmp_path / "run", callbacks=[seen.append], **options)
    assert_same_weights(found, expected)
    assert [event.step for event in seen if event.kind == "step"] == [*range(1, 10)]
    history = read_json(tmp_path / "calm/history.json")
    assert [e.train for e in seen if e.kind == "epoch"] == [entry["train"] for entry in history]


def test_neither_workers_nor_a_thread_change_the_result(tmp_path):
    expected = run(Regression(0.5), Noisy(), tmp_path / "a", batch_size=4)
    found = run(Regression(0.5), Noisy(), tmp_path / "b", batch_size=4, workers=1)
    assert_same_weights(found, expected)
    with static_shapes():
        found = run(Regression(0.5), data := Noisy(), tmp_path / "c", batch_size=4)
    assert_same_weights(found, expected)
    assert data.threads == {threading.current_thread()}


def test_float16_keeps_gradients_that_would_underflow(tmp_path):
    class Faint(Regression):
        def forward(self, x, y):
            return super().forward(x, y) * 1e-9

    options = {"optimizer": partial(SGD, lr=1e8), **PLAIN}
    half, full = (run(Faint(), DATA, tmp_path / x, precision=x, **options) for x in FLOATS)
    torch.testing.assert_close(half.state_dict(), full.state_dict(), rtol=0, atol=5e-3)
    assert (full.line[1].weight - Faint().line[1].weight).norm() > 1


def test_the_best_epoch_of_the_trained_part_is_returned_and_tracked(tmp_path):
    class Notes(GeneralTracker):
        name, requires_logging_directory, tracker, rows = "notes", False, None, []

        def store_init_configuration(self, values):
            self.settings = values

        def log(self, values, step=None):
            self.rows.append((step, values))

    objective, scores, weights, notes = Regression(), iter([1, 3, 2]), [], Notes()

    def validate(line):
        weights.append(line[1].weight.clone())
        return torch.tensor(next(scores))

    line = run(objective, DATA, tmp_path, module=objective.line, validate=validate, trackers=notes)
    assert [line[1].weight.equal(weight) for weight in weights] == [False, True, False]
    assert notes.rows[1::2] == [(n + 1, {"fit/val/score": x}) for n, x in enumerate([1, 3, 2])]
    assert (notes.rows[0][1].keys(), notes.settings["epochs"]) == ({"fit/loss", "fit/rate"}, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer": None}, "optimizer = 'SGD"),
        ({"optimizer": partial(SGD, momentum=0.9)}, "not 'SGD.momentum=0.9"),
        ({"learning_rate": 0.5}, "learning_rate = 0.001"),
        ({"data": TensorDataset(X, X[:, 0])}, "data = "),
        ({"optimizer": "LBFGS"}, "needs a closure"),
        ({"optimizer": "sgd"}, "no optimizer 'sgd'"),
        ({"optimizer": SGD(Regression().parameters())}, "another model"),
        ({"trackers": ["tensorbored"]}, "no tracker 'tensorbored'"),
        ({"workers": -1}, "workers must be at least 0"),
        ({"callbacks": [1]}, "callback must be callable"),
        ({"device": "gpu"}, "can't be used"),
        ({"warmup": 0}, "did you mean warm_up"),
    ],
)
def test_what_differs_or_cannot_serve_is_refused(tmp_path, change, message):
    options = {"objective": Regression(), "data": DATA, "out": tmp_path, "optimizer": SGD}
    run(**options, callbacks=[lambda event: True])
    with pytest.raises(InputError, match=message):
        run(**options | change)


def test_an_optimiser_that_a_scheduler_has_turned_down_learns_at_its_full_rate(tmp_path):
    objective = Regression()
    optimizer = SGD(objective.parameters(), 0.1)
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
    expected = run(Regression(), DATA, tmp_path / "a", optimizer=SGD, learning_rate=0.1)
    assert_same_weights(run(objective, DATA, tmp_path / "b", optimizer=optimizer), expected)


def test_a_frozen_part_in_eval_mode_stays_as_it_is_until_a_callback_unfreezes_it(tmp_path):
    objective, seen = Regression(), []
    objective.line[0] = norm = nn.BatchNorm1d(3).requires_grad_(False).eval()

    def unfreeze(event):
        if event.kind == "epoch":
            seen.append([bool(norm.bias.any()), bool(norm.running_mean.any())])
            norm.requires_grad_()

    run(objective, DATA, tmp_path, epochs=2, callbacks=[unfreeze])
    assert seen == [[False, False], [True, True]]


def test_a_checkpoint_that_left_out_frozen_weights_resumes(tmp_path):
    def frozen():
        objective = Regression()
        objective.line[0] = nn.Linear(3, 3).requires_grad_(False)
        return objective

    run(frozen(), DATA, tmp_path / "a", callbacks=[lambda event: True])
    checkpoint = torch.load(path := tmp_path / "a/checkpoint.pt")
    for group in checkpoint["learner"]["optimizer"]["param_groups"]:
        del group["params"][0]  # as version 1 saved it
    torch.save(checkpoint, path)
    assert_same_weights(run(frozen(), DATA, tmp_path / "a"), run(frozen(), DATA, tmp_path / "b"))
