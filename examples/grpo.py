"""Fine-tune a vision-language model with TRL: python examples/grpo.py CAPTIONS PHOTOS [STEPS]."""

import sys
from pathlib import Path

import torch
from datasets import Dataset, Image
from peft import LoraConfig
from transformers import AutoModelForImageTextToText, AutoProcessor
from trl import GRPOConfig, GRPOTrainer

from capblocks import MultiModalReward
from capblocks.data.readers import read_captions
from capblocks.integrations import trl_reward
from capblocks.metrics import CiderD, ImageTextScore

PROMPT = [{"role": "user", "content": "Describe this photo in one sentence."}]
SETTINGS = {"num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": 24}


def dataset_of(captions, photos):
    rows = [
        {"prompt": PROMPT, "image": str(Path(photos, image.file_name)), "captions": image.captions}
        for image in read_captions(captions)
    ]
    return Dataset.from_list(rows).cast_column("image", Image())


def fine_tune(model, processor, judge, dataset, **settings):
    cider = CiderD(dataset["captions"], count_endings=True)
    reward = MultiModalReward(cider, ImageTextScore(judge), standardize=True)
    trainer = GRPOTrainer(
        model,
        reward_funcs=trl_reward(reward, ["captions", "image"]),
        args=GRPOConfig(learning_rate=3e-4, logging_steps=1, **SETTINGS, **settings),
        train_dataset=dataset,
        processing_class=processor,
        peft_config=LoraConfig(r=16, target_modules=r".*text_model.*\.[qkvo]_proj"),
    )
    trainer.train()
    return trainer


if __name__ == "__main__":
    name, (captions, photos, *steps) = "HuggingFaceTB/SmolVLM-256M-Instruct", sys.argv[1:]
    fine_tune(
        AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32),
        AutoProcessor.from_pretrained(name, do_image_splitting=False),  # 1 tile, not 17
        "google/siglip-base-patch16-224",
        dataset_of(captions, photos),
        output_dir="runs/grpo",
        max_steps=int(*steps or [60]),
        bf16=torch.cuda.is_available() and torch.cuda.is_bf16_supported(),
        gradient_checkpointing=False,
    ).save_model()
