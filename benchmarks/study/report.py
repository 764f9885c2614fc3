"""Rewrite the study's tables in docs/results.md from benchmarks/study/results."""

from pathlib import Path

import numpy as np

from benchmarks.report import table, with_tables
from benchmarks.study.trials import ALPHA, SEEDS, SWEEP
from capblocks.files import read_json
from capblocks.metrics import Diagnostics, Scores, compare
from capblocks.metrics.tally import Tally

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "results.md"


def _seeds(name):
    return [f"{name}-{seed}" for seed in SEEDS]


# A row's label, its trials, and the label and trials that it is compared with.
GRAPHS = [
    ("AoANet", _seeds("aoanet"), None, None),
    ("SceneGraphAoA, mean", ["graph-mean"], "AoANet", _seeds("aoanet")),
    ("SceneGraphAoA, LSTM", ["graph-lstm"], "Mean", ["graph-mean"]),
]
REWARDS = [
    ("Cross-entropy", _seeds("aoanet"), None, None),
    ("SCST", _seeds("scst"), "Cross-entropy", _seeds("aoanet")),
    (f"Multi-modal, α = {ALPHA}", _seeds(f"alpha-{ALPHA}"), "SCST", _seeds("scst")),
    *((f"α = {x}, seed 0", [f"alpha-{x}-0"], "SCST, seed 0", ["scst-0"]) for x in SWEEP),
]
CONTEXT = [
    ("1. Region attention", ["context-regions"], None, None),
    ("2. With relation attention", ["context-relations"], "1", ["context-regions"]),
    ("3. With co-attention too", ["context-full"], "2", ["context-relations"]),
    ("4. With the attention losses too", ["context-losses"], "3", ["context-full"]),
    ("3, with softmax", ["context-softmax"], "3", ["context-full"]),
    ("3, with Eq. 19 as printed", ["context-printed"], "3", ["context-full"]),
]


def load(folder=RESULTS):
    return {path.stem: read_json(path) for path in folder.glob("*.json")}


def scores_of(trials):
    """Each image's figures, averaged over the trials."""
    first = trials[0]
    means = {
        metric: np.mean([trial["images"][metric] for trial in trials], 0)
        for metric in first["images"]
    }
    return Scores.of(
        {metric: Tally.mean_of(values) for metric, values in means.items()},
        images=range(len(means["loss"])),
        signature=first["signature"],
        diagnostics=Diagnostics(**first["diagnostics"]),
    )


def _number(metric, value, sign=""):
    text = f"{100 * value:{sign}z.1f}" if metric == "CIDEr-D" else f"{value:{sign}z.3f}"
    return text.replace("-", "−")


def _gap(metric, ours, theirs):
    gap, (low, high), _ = compare(scores_of(ours), scores_of(theirs))[metric]
    text = f"{_number(metric, gap, '+')} ({_number(metric, low)} to {_number(metric, high)})"
    return text if low <= 0 <= high else f"**{text}**"


def _cells(trials, rivals, metrics):
    cells = []
    for metric in metrics:
        each = ", ".join(_number(metric, scores_of([trial])[metric]) for trial in trials)
        mean = _number(metric, scores_of(trials)[metric])
        cells += [f"{mean} ({each})" if trials[1:] else mean]
        cells += [_gap(metric, trials, rivals) if rivals else ""]
    return cells


def comparison(results, rows, metrics, columns):
    """``columns`` maps further headings to a format and the function that reads a trial's value."""
    header = ["", "Against"]
    header += [x for metric in metrics for x in (metric[0].upper() + metric[1:], "Difference")]
    header += columns
    lines = []
    for label, names, against, rival_names in rows:
        if not results.keys() >= {*names, *(rival_names or ())}:
            lines.append([label, against or "", "not run", *[""] * (len(header) - 3)])
            continue
        trials, rivals = ([results[name] for name in x or ()] for x in (names, rival_names))
        further = [form.format(np.mean([*map(read, trials)])) for form, read in columns.values()]
        lines.append([label, against or "", *_cells(trials, rivals, metrics), *further])
    return table(header, lines)


def recalls(results):
    ranks = 1, 5, 10
    lines = [
        [str(seed), *(f"{results[name]['recalls'][f'recall@{k}']:.1%}" for k in ranks)]
        for seed, name in zip(SEEDS, _seeds(f"alpha-{ALPHA}"), strict=True)
        if name in results
    ]
    return table(["Seed", *(f"Recall@{k}" for k in ranks)], lines)


def shares(results):
    lines = [
        [label, *(f"{share:.2f}" for share in results[name]["region_shares"].values())]
        for label, (name,), *_ in CONTEXT[1:]
        if name in results
    ]
    return table(["", "On entity words", "On interaction words"], lines)


def rendered(page, results):
    size = {"Parameters": ("{:.2f} M", lambda trial: trial["parameters"] / 1e6)}
    style = {
        "BLEU-4": ("{:.1f}", lambda trial: 100 * trial["BLEU-4"]),
        "Words": ("{:.1f}", lambda trial: trial["diagnostics"]["mean_length"]),
        "Distinct": ("{:.0%}", lambda trial: trial["diagnostics"]["distinct"]),
    }
    tables = {
        "graphs": comparison(results, GRAPHS, ["CIDEr-D", "loss"], size),
        "rewards": comparison(results, REWARDS, ["CIDEr-D"], style),
        "recalls": recalls(results),
        "context": comparison(results, CONTEXT, ["CIDEr-D", "loss"], size),
        "shares": shares(results),
    }
    return with_tables(page, tables)


if __name__ == "__main__":
    PAGE.write_text(rendered(PAGE.read_text("utf-8"), load()), "utf-8")
