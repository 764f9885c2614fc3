"""AoA in a Hugging Face decoder: its outputs stay as they were, until the gates learn."""

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from capblocks import AoABlock


class GatedAttention(nn.Module):
    """The model's own attention, with its positions, masks and cache, ending in an AoABlock."""

    def __init__(self, attention):
        super().__init__()
        self.attention, self.aoa = attention, AoABlock.from_projection(attention.o_proj)
        attention.o_proj = nn.Identity()

    def forward(self, hidden_states, *args, **kwargs):
        attended, *rest = self.attention(hidden_states, *args, **kwargs)
        return self.aoa(hidden_states, attended), *rest


def add_gates(model):
    """For a decoder that is laid out as Llama is. Returns the new parameters."""
    for layer in model.model.layers:
        layer.self_attn = GatedAttention(layer.self_attn)
    return [p for layer in model.model.layers for p in layer.self_attn.aoa.parameters()]


def fine_tune(model, parameters, ids, steps=10, learning_rate=1e-4):
    """Train only these parameters, and yield each step's loss."""
    model.requires_grad_(False)
    optimizer = torch.optim.Adam([p.requires_grad_() for p in parameters], learning_rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("A photo of", return_tensors="pt")
    caption = tokenizer("A photo of two otters asleep on a raft of kelp.", return_tensors="pt")

    def show(stage):
        print(f"{stage}: {tokenizer.decode(model.generate(**prompt, max_new_tokens=12)[0])!r}")

    show("Original")
    gates = add_gates(model)
    show("Converted")
    for loss in fine_tune(model, gates, caption.input_ids):
        print(f"Loss {loss:.3f}", flush=True)
    show("Trained")
