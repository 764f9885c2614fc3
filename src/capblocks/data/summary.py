"""What a prepared dataset holds, in words."""

from capblocks.data.examples import Examples, example_at, label_words
from capblocks.data.prepared import PreparedDataset
from capblocks.text import tokenize_unicode


def triplet_word_share(examples: Examples) -> float:
    """The share of triplet words, counted with repeats, that occur in their image's captions."""
    mentioned = total = 0
    for index in range(len(examples)):
        example = example_at(examples, index)
        said = {word for caption in example.captions for word in tokenize_unicode(caption)}
        labels = [label for triplet in example.triplets or () for label in triplet[:3]]
        words = [word for label in labels for word in label_words(label)]
        mentioned, total = mentioned + sum(word in said for word in words), total + len(words)
    return mentioned / max(total, 1)


def describe(dataset: PreparedDataset) -> str:
    lines = [f"{dataset.folder}: features of width {dataset.feature_dim}"]
    for split, images in dataset.splits.items():
        captions = sum(len(r["captions"]) for r in dataset.records if r["split"] == split)
        lines.append(f"  {split}: {images:,} images, {captions:,} captions")
        if dataset.triplet_labels is not None:
            share = triplet_word_share(dataset[split])
            lines[-1] += f"; {share:.1%} of triplet words occur in their image's captions"
    return "\n".join(lines + [f"  {note}" for note in dataset.notes])
