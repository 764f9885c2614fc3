import pickle

import pytest
import torch
import transformers as hf

from capblocks import MultiModalReward
from capblocks.errors import InputError
from capblocks.integrations import trl_reward
from capblocks.metrics import CiderD, ImageTextScore, score
from tests.integrations.worker import CANDIDATES, REFERENCES
from tests.metrics.judges import SIZES, noise_photos, tokenizer_of

CIDER = CiderD(REFERENCES)
TEMPLATE = (
    "{% for message in messages %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}{% endfor %}"
)


def test_every_form_of_completion_scores_as_its_text():
    completions = [
        CANDIDATES[0],
        [{"role": "assistant", "content": CANDIDATES[1], "reasoning_content": "a bed?"}],
        [{"role": "assistant", "content": [{"type": "text", "text": CANDIDATES[2]}]}],
        [
            {"role": "assistant"},
            {"role": "tool", "content": "noir"},
            {"role": "assistant", "content": CANDIDATES[3]},
        ],
        [{"role": "assistant", "content": None}],
    ]
    reward = pickle.loads(pickle.dumps(trl_reward(CIDER, "captions")))
    found = reward(prompts=[""] * 5, completions=completions, captions=REFERENCES, other=object())
    assert found == CIDER([*CANDIDATES[:4], ""], REFERENCES).tolist()
    assert reward.__name__ == "CiderD"


def test_rows_of_another_task_get_none(judge_folder):
    judge, photos = ImageTextScore(judge_folder), noise_photos(2)
    found = trl_reward(judge, "images")([], CANDIDATES[:2], images=[None, photos[:1]])
    assert found == [None, judge(CANDIDATES[1:2], photos[:1]).item()]
    mixed = trl_reward(MultiModalReward(CIDER, judge, standardize=True), ["captions", "image"])
    assert mixed([], ["a"], captions=[None], image=photos[:1]) == [None]
    with pytest.raises(InputError, match="a row has 2"):
        trl_reward(judge, "images")([], ["a dog"], images=[photos])


def test_wrong_columns_are_explained():
    with pytest.raises(InputError, match="needs the column 'caption', and was given captions;"):
        trl_reward(CIDER, "caption")([], CANDIDATES, captions=REFERENCES, trainer_state=None)
    with pytest.raises(InputError, match="needs two columns"):
        trl_reward(MultiModalReward(CIDER, CIDER), "captions")


def tiny_smolvlm():
    specials = "<pad>", "<unk>", "<s>", "</s>", "<image>"
    tokenizer = tokenizer_of([text for texts in REFERENCES for text in texts], specials, False)
    size = {"longest_edge": 32}
    pixels = hf.Idefics3ImageProcessorPil(size=size, max_image_size=size, do_image_splitting=False)
    processor = hf.Idefics3Processor(pixels, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
    text = {"model_type": "llama", "vocab_size": len(tokenizer), "num_key_value_heads": 2}
    config = hf.Idefics3Config(
        text_config=SIZES | text | {"pad_token_id": 0},
        vision_config=SIZES | {"image_size": 32, "patch_size": 8},
        image_token_id=4,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    return hf.Idefics3ForConditionalGeneration(config), processor


def test_the_real_grpo_trainer_learns_from_both_terms(judge_folder, tmp_path, monkeypatch):
    from examples import grpo

    lines = ["image,caption"]
    for n, photo in enumerate(photos := noise_photos(2)):
        photo.save(tmp_path / f"{n}.png")
        lines += [f"{n}.png,{text}" for text in REFERENCES[n]]
    (tmp_path / "captions.csv").write_text("\n".join(lines))
    calls, terms = [], MultiModalReward.terms
    monkeypatch.setattr(
        MultiModalReward, "terms", lambda self, *x: calls.append(x) or terms(self, *x)
    )
    trainer = grpo.fine_tune(
        *tiny_smolvlm(),
        judge_folder,
        grpo.dataset_of(tmp_path / "captions.csv", tmp_path),
        output_dir=tmp_path / "run",
        max_steps=2,
        use_cpu=True,
        bf16=False,
        generation_kwargs={"suppress_tokens": [4]},
    )
    cider, judge = CiderD(REFERENCES[:2], count_endings=True), ImageTextScore(judge_folder)
    assert len(calls) == 2
    for (texts, references, _), log in zip(calls, trainer.state.log_history, strict=False):
        photo = photos[REFERENCES.index(references[0])]
        assert log["rewards/language"] == pytest.approx(cider(texts, references).mean().item())
        assert log["rewards/vision"] == pytest.approx(
            judge(texts, [photo] * 4).mean().item(), abs=1e-6
        )
        assert log["rewards/MultiModalReward/std"] > 0
    assert all(x.any() for name, x in trainer.model.named_parameters() if "lora_B" in name)


def test_score_serves_a_trainers_compute_metrics_as_it_is(tmp_path):
    class Echo(torch.nn.Linear):
        def forward(self, numbers, labels):
            return self.weight.sum(), numbers

    def compute_metrics(found):
        return score(
            [REFERENCES[n] for n in found.label_ids], [CANDIDATES[n] for n in found.predictions]
        )

    arguments = hf.TrainingArguments(tmp_path, use_cpu=True)
    trainer = hf.Trainer(Echo(1, 1), arguments, compute_metrics=compute_metrics)
    metrics = trainer.evaluate([{"numbers": n, "labels": n} for n in range(5)])
    trainer.save_metrics("eval", metrics)
    assert metrics["eval_CIDEr-D"] == score(REFERENCES, CANDIDATES)["CIDEr-D"]
    assert "eval_CIDEr-D" in (tmp_path / "eval_results.json").read_text()
