"""The commands on a GPU, and the same path on the CPU."""

from threading import Event
from unittest.mock import patch

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from capblocks import HingeVSELoss, hardware
from capblocks.data.examples import Example, collate_captions, collate_inputs
from capblocks.data.extractors.pipeline import PhotoPipeline
from capblocks.data.prefetch import prefetched
from capblocks.files import read_json
from capblocks.inference import caption, evaluate
from capblocks.tokens import PAD
from capblocks.training.learner import Learner
from capblocks.training.team import Team
from capblocks.tuned import static_shapes
from capblocks.tuned.recording import Recording
from tests.data.samples import (
    assert_same_weights,
    draw_scenes,
    photo_names,
    prepare_scenes,
    train_quickly,
    write_features,
)
from tests.ops.compare import assert_identical, assert_near
from tests.training.gradients import CORPUS, OBJECTIVES, batch_on, build, learning
from tests.tuned.tape import NEEDS_CUDA, replaying

pytestmark = pytest.mark.filterwarnings("error:.*without CUDA graphs")
EXACT = {"precision": "float32", "progress": False}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request):
    return request.param


@pytest.fixture
def replays(monkeypatch):
    """Grows by one with each replay."""
    made, replay = [], Recording.replay
    monkeypatch.setattr(Recording, "replay", lambda self: made.append(1) or replay(self))
    return made


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def files(scenes, tmp_path_factory):
    write_features(folder := tmp_path_factory.mktemp("ragged") / "features", photo_names(scenes))
    return {"features": folder, "triplets": scenes / "scene_graphs.json"}


@pytest.fixture(scope="module")
def ragged(scenes, files):
    return prepare_scenes(scenes, files["features"].parent / "data", **files)


def test_prepare_gives_the_cpu_s_features_and_records_its_precision(device, scenes, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(num_hidden_layers=1, image_size=56, patch_size=4, **sizes)
    transformers.ViTModel(config).save_pretrained(vit := tmp_path / "vit")
    transformers.ViTImageProcessorPil(size={"height": 56, "width": 56}).save_pretrained(vit)
    expected = prepare_scenes(
        scenes, tmp_path / "a", backbone=vit, device="cpu", precision="float32"
    )
    usual = hardware.usual_precision(torch.device(device))
    for asked in "bfloat16", "float16":
        with replaying(device):
            data = prepare_scenes(
                scenes, tmp_path / asked, backbone=vit, device=device, precision=asked
            )
        assert data.preprocessing["features"]["precision"] == (
            asked if asked == usual else "float32"
        )
        ours, theirs = (torch.tensor(x["val"][0].features).float() for x in (data, expected))
        assert ours.shape == (64, 16)
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


@pytest.mark.parametrize(
    ("model", "precision"),
    [("aoanet", "float16"), ("scene-graph-aoa", "bfloat16"), ("context-aware", "float32")],
)
def test_train_learns_through_every_phase_and_resumes(
    device, ragged, tmp_path, model, precision, replays
):
    options = {"model": model, "precision": precision, "device": device, "reward": "multi-modal"}
    options |= {"xe_epochs": 3, "xe_batch_size": 4, "scst_epochs": 1, "embedding_epochs": 1}
    options |= {"average_over": 2, "scheduled_sampling": 0.1, "region_dropout": 0.3}
    with replaying(device):
        train_quickly(ragged, tmp_path / "a", callbacks=[lambda e: e.step == 5], **options)
        trained = train_quickly(ragged, tmp_path / "a", **options)
        if device == "cpu":
            assert_same_weights(trained, train_quickly(ragged, tmp_path / "b", **options))
    history = read_json(tmp_path / "a/history.json")
    assert [entry["phase"] for entry in history] == ["xe"] * 3 + ["embedding", "scst"]
    assert history[2]["train"]["loss"] < history[0]["train"]["loss"]
    assert trained.head.weight.device.type == device
    assert replays


def test_caption_and_evaluate_agree_with_the_cpu(device, scenes, files, ragged, tmp_path, replays):
    options = {"model": "scene-graph-aoa", "xe_epochs": 15, "xe_batch_size": 4, "device": "cpu"}
    train_quickly({"train": ragged["train"]}, tmp_path, **options)
    expected, _ = evaluate(tmp_path, ragged, "train", device="cpu", beams=3, **EXACT)
    assert len(set(expected.values())) > 3
    with replaying(device):
        how = {"device": device, "beams": 3, "batch_size": 2, **EXACT}
        assert evaluate(tmp_path, ragged, "train", **how)[0] == expected
        assert replays
        captions = caption(tmp_path, scenes, **files, **how)
        assert all(evaluate(tmp_path, ragged, **how | {"precision": "float16"})[0].values())
    assert {name: captions[scenes / name] for name in expected} == expected


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_steps_replayed_on_other_batches_at_other_learning_rates_equal_eager_ones(
    name, precision, device
):
    def learnt(is_replayed):
        objective, module = build(name, max_length=4)
        settings = {"average_over": 50, "precision": precision, "warm_up": 0.1}
        with replaying(device), learning(objective, module, Team(device), **settings) as learner:
            learner.replayed.refusal = None if is_replayed else "it is the reference"
            before, logged = parameters_to_vector(module.parameters()).detach(), []
            for step, images in enumerate([[0, 1, 3], [3, 2, 0], [1, 3, 2], [2, 1, 3], [3, 0, 1]]):
                torch.manual_seed(step)
                logged.append(learner.step([batch_on(device, images)] * (1 + (name == "xe"))))
        assert learner.replayed.graphs == is_replayed
        both = module, learner.averaged
        return logged, [parameters_to_vector(m.parameters()).detach() - before for m in both]

    replayed, eager = learnt(True), learnt(False)
    if device == "cpu":
        assert_identical(replayed, eager)
    else:  # atomic sums round differently in each run
        torch.testing.assert_close(replayed[0], eager[0], rtol=1e-2, atol=1e-3)
        assert_near(replayed[1], eager[1], torch.bfloat16)


def test_a_reward_that_reads_text_trains_eagerly_and_says_why(device, ragged, tmp_path):
    def words(tokens, image_index):
        return [[int((row != PAD).sum()) for row in image] for image in tokens]

    options = {"scst_epochs": 2, "scst_batch_size": 4, "reward": words, "device": device}
    with replaying(device), pytest.warns(UserWarning, match="scst phase runs without.*waits"):
        train_quickly(ragged, tmp_path, **options)
    assert read_json(tmp_path / "history.json")[-1]["train"]["reward"] > 1


def test_images_with_long_captions_share_batches(device, tmp_path):
    texts = [["a b " * (12 if n % 8 == 0 else 3), "b a"] for n in range(32)]
    data, lengths = {"train": [(torch.randn(2, 4), each) for each in texts]}, []
    step = Learner.step

    def noted(self, parts):
        lengths.extend(part.captions.shape[-1] for part in parts)
        return step(self, parts)

    with replaying(device), patch.object(Learner, "step", noted):
        train_quickly(data, tmp_path, xe_epochs=1, xe_batch_size=4, device=device)
    assert sorted(lengths) == [8] * 7 + [28]


@pytest.mark.parametrize("most_pairs", [None, 9, 40])
def test_the_embedding_loss_ignores_what_fills_its_room(most_pairs):
    objective, network = build("embedding")
    objective.most_pairs = most_pairs
    inputs, captions, index = batch = CORPUS.batch(range(len(CORPUS)))
    rows, slots = (captions[..., 0] != PAD).nonzero(as_tuple=True)
    images, texts = network(inputs.features, captions, inputs.mask)
    expected = HingeVSELoss(0.2, "mean")(images[rows], texts[rows, slots], index[rows])
    with static_shapes():
        torch.testing.assert_close(objective(*batch)["loss"], expected)


def test_uneven_sizes_fall_in_a_few_buckets_and_even_ones_stay():
    def regions(*counts):
        examples = [Example(torch.ones(count, 1)) for count in counts]
        features, mask, _ = collate_inputs(examples, 1, None, buckets=True)
        assert mask is None or mask.sum(1).tolist() == [*counts]
        return features.shape[1]

    assert {regions(9, n) for n in range(10, 101)} == {16, 24, 32, 40, 48, 56, 64, 80, 96, 112}
    assert regions(36, 36) == 36
    shapes = {
        collate_captions([[[4]] * 5, [[4] * n] * 7], buckets=True).shape for n in range(12, 24)
    }
    assert shapes == {(2, 8, 16), (2, 8, 20), (2, 8, 24)}


def test_the_next_batch_is_collated_while_this_one_is_in_use(device):
    done = [Event() for _ in range(3)]
    jobs = [lambda n=n: done[n].set() or torch.tensor(n) for n in range(3)]
    with replaying(device):
        for n, batch in enumerate(prefetched(jobs, torch.device(device))):
            assert (int(batch), batch.device.type) == (n, device)
            assert done[min(n + 1, 2)].wait(60)


def test_the_next_photos_are_resized_while_the_model_runs(device, scenes):
    pipeline = PhotoPipeline({"kind": "shapes"}, None, device, batch_size=1)
    (finder,), read, second = pipeline.extractors, [], Event()

    class Watched:
        def read(self, photo):
            read.append(photo)
            if len(read) == 2:
                second.set()
            return finder.read(photo)

        def __call__(self, batch):
            assert second.wait(60)
            return finder(batch)

    pipeline.extractors = [Watched()]
    assert len([*pipeline([scenes / "val-0000.png"] * 2)]) == 2


@pytest.mark.parametrize(("major", "expected"), [(6, "float32"), (7, "float16"), (9, "bfloat16")])
def test_each_generation_of_gpu_gets_its_own_type(monkeypatch, major, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    assert hardware.chosen_precision(torch.device("cuda"), "auto") == expected
