"""Small random models that embed photos and texts, saved as the Hub's are."""

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import ByteLevelBPETokenizer, processors

TEXTS = ["A dog runs on the grass.", "Two cats", "a red square left of a blue circle in the snow"]
LIMIT = 16
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": SQUARE}
PROCESSORS = {
    "CLIP": lambda: hf.CLIPImageProcessorPil(**CROPPED),
    "Siglip": lambda: hf.SiglipImageProcessorPil(size=SQUARE),
    "Siglip2": lambda: hf.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=16),
    "ChineseCLIP": lambda: hf.ChineseCLIPImageProcessorPil(**CROPPED),
    "AltCLIP": lambda: hf.CLIPImageProcessorPil(**CROPPED),
}


def tokenizer_of(texts, specials=("<pad>", "<unk>", "<s>", "</s>"), ends=True, **options):
    """It minds case, and pads on the left, which is wrong for every one of these models."""
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, 300, 1, show_progress=False, special_tokens=list(specials))
    if ends:
        marks = [("<s>", 2), ("</s>", 3)]
        bpe._tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, marks)
    names = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "padding_side": "left"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, **names | options)


def save_judge(folder, family="CLIP"):
    torch.manual_seed(0)
    tokenizer = tokenizer_of(TEXTS, **{"model_max_length": LIMIT} if family == "AltCLIP" else {})
    text = {
        "vocab_size": len(tokenizer),
        "max_position_embeddings": LIMIT + 2 * (family == "AltCLIP"),
    }
    text |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    vision = (
        {"patch_size": 8, "num_patches": 16}
        if family == "Siglip2"
        else {"patch_size": 8, "image_size": 32}
    )
    config = getattr(hf, f"{family}Config")(text_config=SIZES | text, vision_config=SIZES | vision)
    parts = getattr(hf, f"{family}Model")(config).eval(), PROCESSORS[family](), tokenizer
    for part in parts:
        part.save_pretrained(folder)
    return *parts[:2], hf.AutoTokenizer.from_pretrained(folder)  # some families rebuild theirs


def noise_photos(count):
    random = np.random.default_rng(0)
    coarse = (random.integers(256, size=(4, 4, 3), dtype=np.uint8) for _ in range(count))
    return [Image.fromarray(x).resize((40 + 9 * n, 50)) for n, x in enumerate(coarse)]
