"""Rewrite the tables of docs/performance.md and the README from benchmarks/results."""

import json
import re
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
ROOT = Path(__file__).parents[1]
PAGES = ROOT / "docs" / "performance.md", ROOT / "README.md"

# The rows that the README shows, with its words for them.
HEADLINES = {
    "aoanet-xe": "AoANet's cross-entropy step",
    "aoanet-scst": "AoANet's SCST step",
    "aoanet-beam5": "AoANet's beam search",
    "context-aware-xe": "The second paper's training step",
    "cider-reward": "The CIDEr-D reward",
    "score": "Scoring",
}
GRAPHED = "-cuda-graph"


def load():
    return [row for path in sorted(RESULTS.glob("*.json")) for row in json.loads(path.read_text())]


def table(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def machine(row):
    facts = row["environment"]
    if row["device"] != "cpu":
        return facts["hardware"]
    return f"{facts['hardware']}, {facts['threads']} cores, {facts['cpu_capability']}"


def by_machine(rows, header, labels, cell):
    """A line for each distinct ``labels(row)``, and a column for each setting that was measured."""
    places = {name: place for place, name in enumerate(HEADLINES)}
    lines, columns = {}, {}
    for row in sorted(rows, key=lambda row: places.get(eager_name(row), len(places))):
        column = f"{machine(row)}, {row['dtype']}" + ", as a CUDA graph" * (GRAPHED in row["name"])
        columns[column] = None
        lines.setdefault(labels(row), {})[column] = cell(row)
    body = [[*key, *(cells.get(column, "") for column in columns)] for key, cells in lines.items()]
    return table([*header, *columns], body)


def eager_name(row):
    return row["name"].removesuffix(GRAPHED)


def rival(row):
    return "plain PyTorch" if (name := row.get("against", "")) == "conventional" else name


def figures(row):
    milliseconds = 1e3 * row["seconds"]["ours"]
    parts = [f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"]
    if "speedup" in row:
        parts[0] = f"**{row['speedup']:.2f}×** {parts[0]}"
    if (row.get("ceiling_share") or 0) >= 0.005:
        parts.append(f"{row['ceiling_share']:.0%}")
    if "speedup_over_compiled" in row:
        parts.append(f"{row['speedup_over_compiled']:.1f}× over compiled")
    if "peak_bytes" in row:
        parts.append(
            " against ".join(f"{n / 1e6:,.0f}" for n in row["peak_bytes"].values()) + " MB"
        )
    return ", ".join(parts)


def setups(rows):
    lines = {}
    for row in rows:
        facts = row["environment"]
        software = f"torch {facts['torch']}, Python {facts['python']}"
        found = lines.setdefault(f"{machine(row)}: {software}", {})
        if "captions" in facts:
            found.setdefault("captions", facts["captions"])
    return "\n".join(f"- {'; '.join([line, *more.values()])}." for line, more in lines.items())


def rendered(page, rows):
    everything = by_machine(
        rows,
        ["Row", "Work", "Against"],
        lambda row: (f"`{eager_name(row)}`", row["work"], rival(row)),
        figures,
    )
    headlines = by_machine(
        [row for row in rows if eager_name(row) in HEADLINES],
        ["Speed-up of", "Against"],
        lambda row: (HEADLINES[eager_name(row)], rival(row)),
        lambda row: f"{row['speedup']:.1f}×",
    )
    return with_tables(page, {"setups": setups(rows), "rows": everything, "headlines": headlines})


def with_tables(page, tables):
    """The page, with each named table written between its two marks."""
    return re.sub(
        r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{tables[match[2]]}\n\n{match[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(rendered(path.read_text("utf-8"), load()), "utf-8")
