"""Rewrite the tables and the plot of docs/performance.md from benchmarks/results."""

import json
import re
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PLOT = PAGE.with_name("speedups.svg")

DEVICES, DTYPES = {"cpu": "CPU", "cuda": "GPU"}, ("float32", "bfloat16")
COLUMNS = [(device, dtype) for device in DEVICES for dtype in DTYPES]
MODELS = ("aoanet", "relation", "context", "cider", "scene", "score")


def load():
    return [row for path in sorted(RESULTS.glob("*.json")) for row in json.loads(path.read_text())]


def group_of(row):
    if row["name"].endswith("-other-sizes"):
        return "other-sizes"
    return "models" if row["name"].startswith(MODELS) else "blocks"


def table(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def by_work(rows):
    works = {}
    for row in rows:
        works.setdefault((row["name"], row["work"]), {})[row["device"], row["dtype"]] = row
    return works


def speedups(rows):
    def cell(row):
        if row is None:
            return "not measured"
        milliseconds, share = 1e3 * row["seconds"]["ours"], row["ceiling_share"]
        time = f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"
        return f"**{row['speedup']:.2f}×** {time} ms" + f", {share:.0%}" * (share >= 0.005)

    return table(
        ["Row", "Work", *(f"{DEVICES[device]} {dtype}" for device, dtype in COLUMNS)],
        [
            [f"`{name}`", work, *(cell(cells.get(column)) for column in COLUMNS)]
            for (name, work), cells in by_work(rows).items()
        ],
    )


def relation_details(rows):
    return table(
        ["Work", "Device", "Over the compiled equations", "Our memory", "The equations' memory"],
        [
            [
                row["work"] + " (Triton)" * ("triton" in row["name"]),
                f"{DEVICES[row['device']]} {row['dtype']}",
                f"{row['speedup_over_compiled']:.1f}×",
                *(f"{size / 1e6:,.0f} MB" for size in row["peak_bytes"].values()),
            ]
            for row in rows
            if "peak_bytes" in row
        ],
    )


def hardware(rows):
    lines = []
    for device, label in DEVICES.items():
        facts = {row["dtype"]: row["environment"] for row in rows if row["device"] == device}
        if not facts:
            lines.append([label, *["not measured"] * 4])
            continue
        one = next(iter(facts.values()))
        ceilings = [f"{x['matmul_ceiling'] / 1e9:,.0f} in {dtype}" for dtype, x in facts.items()]
        threads = f", {one['threads']} cores, {one['cpu_capability']}" * (device == "cpu")
        software = f"torch {one['torch']}, Python {one['python']}"
        lines.append(
            [label, one["hardware"] + threads, ", ".join(ceilings), software, one["captions"]]
        )
    return table(["", "Hardware", "Matmul ceiling, GFLOP/s", "Software", "Captions"], lines)


def rendered(page, rows):
    tables = {"hardware": hardware(rows), "relation": relation_details(rows)}
    for group in "models", "other-sizes", "blocks":
        tables[group] = speedups([row for row in rows if group_of(row) == group])
    return with_tables(page, tables)


def with_tables(page, tables):
    """The page, with each named table written between its two marks."""
    return re.sub(
        r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{tables[match[2]]}\n\n{match[3]}",
        page,
        flags=re.DOTALL,
    )


def plot(rows):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    works = by_work(row for row in rows if group_of(row) == "models")
    columns = [column for column in COLUMNS if any(column in cells for cells in works.values())]
    figure = Figure((7.5, 0.42 * len(works) + 1.2), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(columns)
    for number, column in enumerate(columns):
        ratios = {y: c[column]["speedup"] for y, c in enumerate(works.values()) if column in c}
        positions = [y - 0.4 + (number + 0.5) * height for y in ratios]
        widths, label = [x - 1 for x in ratios.values()], f"{DEVICES[column[0]]} {column[1]}"
        bars = axes.barh(positions, widths, height, left=1, label=label)
        axes.bar_label(bars, [f"{x:.1f}×" for x in ratios.values()], padding=2, fontsize=8)
    names = [name + ", 100 regions" * ("100 regions" in work) for name, work in works]
    axes.set_yticks(range(len(works)), names)
    axes.set(xscale="log", xlabel="Speed-up over the baseline", ylim=(len(works) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.margins(x=0.1)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}):
        figure.savefig(PLOT, metadata={"Date": None})


if __name__ == "__main__":
    PAGE.write_text(rendered(PAGE.read_text("utf-8"), load()), "utf-8")
    plot(load())
