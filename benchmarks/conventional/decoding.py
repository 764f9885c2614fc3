"""Training and decoding loops over flat batches."""

import torch
import torch.nn.functional as F

from benchmarks.conventional.layers import repeat
from capblocks.tokens import BOS, EOS, PAD, UNK

MAX_LENGTH = 20


class Looped:
    """A user's captioner, whose own methods are called with one caption for each image."""

    def __init__(self, model):
        self.model = model

    def encode(self, inputs):
        memory = self.model.encode(inputs)
        self.names = list(memory)
        return list(memory.values())

    def start(self, memory):
        return self.model.start(dict(zip(self.names, memory, strict=True)), 1)

    def step(self, words, state, memory):
        named = dict(zip(self.names, memory, strict=True))
        hidden, state = self.model.step(words[:, None], state, named)
        return self.model.head(hidden[:, 0]), state


def cross_entropy(network, inputs, captions, label_smoothing):
    memory, targets = repeat(network.encode(inputs), captions.shape[1]), captions.flatten(0, 1)
    state, logits = network.start(memory), []
    for words in F.pad(targets[:, :-1], (1, 0), value=BOS).unbind(1):
        step_logits, state = network.step(words, state, memory)
        logits.append(step_logits)
    return F.cross_entropy(
        torch.cat(logits), targets.T.flatten(), ignore_index=PAD, label_smoothing=label_smoothing
    )


def _begin(network, inputs, groups, min_length):
    memory = repeat(network.encode(inputs), groups)
    words = torch.full((len(memory[0]),), BOS, device=memory[0].device)
    banned = torch.zeros(network.model.head.out_features, device=words.device)
    banned[[PAD, BOS, UNK]] = -torch.inf
    too_early = banned.clone()
    too_early[EOS] = -torch.inf
    by_step = [too_early if t < min_length else banned for t in range(MAX_LENGTH)]
    return memory, network.start(memory), words, by_step


def generate(network, inputs, groups, min_length, choose):
    """``choose(log_probs, t)`` picks each row's word. Gives tokens, log-probabilities and mask."""
    memory, state, words, banned = _begin(network, inputs, groups, min_length)
    unfinished, steps = torch.ones_like(words, dtype=torch.bool), []
    for t in range(MAX_LENGTH):
        logits, state = network.step(words, state, memory)
        log_probs = (logits + banned[t]).log_softmax(-1)
        words = choose(log_probs.detach(), t) * unfinished
        chosen = log_probs.gather(1, words[:, None])[:, 0].masked_fill(~unfinished, 0)
        steps.append((words, chosen, unfinished))
        unfinished = unfinished & (words != EOS)
        if not unfinished.any():
            break
    return [
        torch.stack(column, 1).unflatten(0, (-1, groups)) for column in zip(*steps, strict=True)
    ]


def multinomial(log_probs, t):
    return torch.multinomial(log_probs.exp(), 1)[:, 0]


def self_critical(network, inputs, reward, image_index, samples, min_length, choose=multinomial):
    tokens, log_probs, mask = generate(network, inputs, samples, min_length, choose)
    training = network.model.training
    with torch.no_grad():
        network.model.eval()
        greedy = generate(
            network, inputs, 1, min_length, lambda log_probs, t: log_probs.argmax(-1)
        )[0]
        network.model.train(training)
    advantages = reward(tokens, image_index) - reward(greedy, image_index)
    return scst_loss(log_probs, advantages, mask)


def scst_loss(log_probs, advantages, mask):
    return -(log_probs * advantages[..., None] * mask).sum() / mask.sum()


@torch.no_grad()
def beam_search(network, inputs, beams, min_length):
    """Each image's best score and caption."""
    memory, state, words, banned = _begin(network, inputs, beams, min_length)
    images = len(words) // beams
    scores = torch.full((images, beams), -torch.inf, device=words.device)
    scores[:, 0] = 0
    history, finished = words.new_empty(len(words), 0), [[] for _ in range(images)]
    first_rows = torch.arange(images, device=words.device)[:, None] * beams
    for t in range(MAX_LENGTH):
        logits, state = network.step(words, state, memory)
        totals = logits.float().log_softmax(-1) + banned[t] + scores.view(-1, 1)
        scores, best = totals.view(images, -1).topk(beams)
        parents, words = (
            (first_rows + best // logits.shape[1]).flatten(),
            best.flatten() % logits.shape[1],
        )
        history = torch.cat([history[parents], words[:, None]], 1)
        state = [tensor[parents] for tensor in state]
        ends = ((words == EOS) | (t == MAX_LENGTH - 1)).view_as(scores)
        for image, beam in ends.nonzero().tolist():
            finished[image].append((scores[image, beam].item(), history[image * beams + beam]))
        scores = scores.masked_fill(ends, -torch.inf)
    return [max(captions, key=lambda caption: caption[0]) for captions in finished]
