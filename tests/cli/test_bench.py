import json
import sys

import pytest
import typer
from typer.testing import CliRunner

from capblocks.bench import CASES, run
from capblocks.cli.bench import bench
from capblocks.errors import InputError, MissingExtraError

QUICK = "--device", "cpu", "--size", "tiny", "--dtype", "float32", "--no-compile", "--seconds", "0"


@pytest.fixture(autouse=True)
def known_ceilings(monkeypatch):
    monkeypatch.setattr(run, "matmul_ceiling", lambda *_: 1e11)
    monkeypatch.setattr(run, "bandwidth_ceiling", lambda *_: 1e10)


def stdout_of(*arguments):
    app = typer.Typer()
    app.command()(bench)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_table_has_the_ceilings_and_both_passes():
    table = stdout_of("aoa-block", *QUICK)
    assert "Ceilings: 100 GFLOP/s in float32, 10 GB/s" in table
    rows = table.partition("\nAoABlock\n")[2].splitlines()[:2]
    assert [row.split()[2] for row in rows] == ["forward", "forward+backward"]


def test_no_block_means_all_of_them():
    rows = json.loads(stdout_of("--json", *QUICK))["rows"]
    assert {row["name"] for row in rows} == set(CASES)


def test_sizes_are_changed_on_the_command_line():
    sizes = "--size", "tiny,dim=4,batch=3", "--size", "dim=8,batch=1"
    report = json.loads(stdout_of("AoABlock", "--json", *QUICK, *sizes))
    rows_and_widths = (2 * 2, 16), (3 * 2, 4), (1 * 5, 8)
    assert [row["flops"] for row in report["rows"][::2]] == [
        2 * rows * (2 * width) ** 2 for rows, width in rows_and_widths
    ]


def test_list():
    assert stdout_of("--list").split() == json.loads(stdout_of("--list", "--json")) == list(CASES)


def test_a_chatty_module_in_the_current_folder_leaves_the_json_clean(tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text(
        "import torch\n"
        "def case(size):\n"
        "    print('building')\n"
        "    return torch.nn.Linear(size.dim, 1), (torch.ones(size.batch, size.dim),)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    row = json.loads(stdout_of("my_layers:case", "--json", *QUICK))["rows"][0]
    assert (row["name"], row["flops"]) == ("my_layers:case", 2 * 2 * 16)


def test_the_plot_labels_each_row(tmp_path):
    pytest.importorskip("matplotlib")
    stdout_of("AoABlock", "--plot", tmp_path / "times.svg", *QUICK)
    assert "AoABlock  tiny, float32, forward+backward" in (tmp_path / "times.svg").read_text()


@pytest.mark.parametrize(("name", "message"), [("a.doc", "format"), ("no/a.png", "no folder")])
def test_a_bad_plot_path_is_refused_before_anything_else(tmp_path, name, message):
    pytest.importorskip("matplotlib")
    with pytest.raises(InputError, match=message):
        stdout_of("NoSuchBlock", "--plot", tmp_path / name)


def test_a_plot_without_matplotlib_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(MissingExtraError, match=r"\[plots\]"):
        stdout_of("AoABlock", "--plot", tmp_path / "times.png")
