"""SCST on a Hugging Face language model that writes a caption from an image's tags."""

from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from capblocks import SCSTLoss, TextReward, caption_mask
from capblocks.metrics import CiderD
from capblocks.ops import target_log_probs

CAPTIONS = {
    "Tags: dog, grass. Caption:": ["A dog runs on the grass.", "A brown dog plays on grass."],
    "Tags: cats, bed. Caption:": ["Two cats sleep on a bed.", "Two cats lie in the bed."],
    "Tags: man, red bike. Caption:": ["A man rides a red bike.", "The man is on his red bike."],
}


def draw(model, prompts, eos, samples, max_length):
    """Sampled tokens and their log-probabilities, both [B, G, T]."""
    ids, real = (prompts[k].repeat_interleave(samples, 0) for k in ("input_ids", "attention_mask"))
    # Draw from the model's own distribution, whatever its generation settings say.
    plain = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0}
    ending = {"max_new_tokens": max_length, "eos_token_id": eos, "pad_token_id": eos}
    text = model.generate(ids, attention_mask=real, repetition_penalty=1.0, **plain, **ending)

    tokens = text[:, ids.shape[1] :]
    real = torch.cat([real, torch.ones_like(tokens[:, 1:])], 1)
    positions = (real.cumsum(1) - 1).clamp_min(0)  # prompts are padded on the left
    logits = model(text[:, :-1], attention_mask=real, position_ids=positions).logits
    log_probs = target_log_probs(logits[:, -tokens.shape[1] :], tokens)
    return tokens.unflatten(0, (-1, samples)), log_probs.unflatten(0, (-1, samples))


def fine_tune(model, tokenizer, captions, steps=10, rate=5e-5, samples=8, max_length=10):
    """Train, and yield each step's mean reward."""
    tokenizer.pad_token, eos = tokenizer.eos_token, tokenizer.eos_token_id
    prompts = tokenizer(list(captions), padding=True, padding_side="left", return_tensors="pt")
    references, scst = list(captions.values()), SCSTLoss("leave-one-out")
    decode = partial(tokenizer.batch_decode, skip_special_tokens=True)
    cider = TextReward(CiderD(references, count_endings=True), references, decode)
    optimizer = torch.optim.Adam(model.parameters(), rate)
    model.eval()  # without dropout, both passes of draw see the same model
    for _ in range(steps):
        tokens, log_probs = draw(model, prompts.to(model.device), eos, samples, max_length)
        rewards = cider(tokens, torch.arange(len(captions)))
        mask = caption_mask(tokens, eos=eos, pad=None)  # id 0 is a word here
        optimizer.zero_grad()
        scst(log_probs, rewards, mask=mask).backward()
        optimizer.step()
        yield rewards.mean().item()


if __name__ == "__main__":
    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name)
    for reward in fine_tune(model, AutoTokenizer.from_pretrained(name), CAPTIONS):
        print(f"CIDEr-D {reward:.3f}", flush=True)
