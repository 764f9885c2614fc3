import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from capblocks import viz
from capblocks.errors import InputError, MissingExtraError
from capblocks.inference import Explanation
from capblocks.viz.layout import lay_out, strongest, strongest_pairs
from tests.viz.samples import BOTTOM_RIGHT, LAYOUTS, TOP_LEFT, explanation

PLOTS = [viz.plot_attention, viz.plot_pairs, viz.plot_balance, viz.plot_triplets]
HISTORY = [
    {"phase": "xe", "epoch": 1, "train": {"loss": 3}, "val": {}, "seconds": 100},
    {"phase": "xe", "epoch": 2, "train": {"loss": 2}, "val": {"CIDEr-D": 0.5}, "seconds": 80},
    {"phase": "scst", "epoch": 1, "train": {"reward": 0.7}, "val": {}, "seconds": 9000},
]


@pytest.mark.parametrize("boxes", LAYOUTS.values(), ids=LAYOUTS)
def test_each_words_region_is_the_bright_one(boxes):
    figure = viz.plot_attention(explanation(boxes))
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1, :, :3].mean(-1)
    brightness = {}
    for axes in figure.axes[1:]:
        points = axes.transData.transform([TOP_LEFT, BOTTOM_RIGHT]).astype(int)
        brightness[axes.get_title()] = [pixels[y, x] for x, y in points]
    assert brightness["first"][0] > brightness["first"][1] + 80
    assert brightness["last"][1] > brightness["last"][0] + 80


def test_features_without_boxes_are_drawn_by_number():
    shown = explanation(None)
    assert [bar.get_height() for bar in viz.plot_attention(shown).axes[2].patches] == [0, 0, 1]
    matrix = viz.plot_pairs(shown).axes[2].images[0].get_array()
    np.testing.assert_array_equal(matrix, shown.attention["pairs"][1])


def test_a_link_runs_from_a_region_to_the_one_it_attends_to():
    axes = viz.plot_pairs(explanation(labels=["cat", "ball", "mat"])).axes[1]
    (arrow,) = axes.texts
    np.testing.assert_allclose([arrow.xyann, arrow.xy], [[0.15, 0.2], [0.85, 0.8]], atol=1e-6)
    assert axes.get_xlabel() == "cat → mat (10%)"


def test_the_balance_stacks_relation_on_region():
    region, relation = viz.plot_balance(explanation()).axes[0].containers
    assert (region.get_label(), [bar.get_height() for bar in region]) == ("region", [0.75, 0.25])
    assert [(bar.get_y(), bar.get_height()) for bar in relation] == [(0.75, 0.25), (0.25, 0.75)]


@pytest.mark.parametrize("attention", [{}, {"triplets": [[1, 0], [0.25, 0.75]]}])
def test_triplets_are_listed_with_a_row_of_weights_if_there_are_any(attention):
    axes = viz.plot_triplets(explanation(attention=attention)).axes[1]
    assert [t.get_text() for t in axes.get_yticklabels()] == ["cat · on · mat", "mat · under · cat"]
    rows = [image.get_array().tolist() for image in axes.images]
    assert rows == ([[[1, 0.25], [0, 0.75]]] if attention else [])


def test_history_gives_a_curve_for_each_phase_and_measure(tmp_path):
    (tmp_path / "history.json").write_text(json.dumps(HISTORY))
    for run in HISTORY, tmp_path, tmp_path / "history.json":
        figure = viz.plot_history(run)
        assert [part.get_suptitle() for part in figure.subfigs] == ["xe, 3 min", "scst, 2.5 h"]
        assert {a.get_title(): a.lines[0].get_xydata().tolist() for a in figure.axes} == {
            "train loss": [[1, 3], [2, 2]],
            "val CIDEr-D": [[2, 0.5]],
            "train reward": [[1, 0.7]],
        }


@pytest.mark.parametrize("plot", [*PLOTS, viz.plot_history])
def test_dollars_are_not_mathematics(plot):
    text = r"$\nonsense_$"  # as a formula it can't be drawn at all
    shown = explanation(words=[text] * 2, labels=[text] * 3, triplets=[[text, "on", "x"]] * 2)
    history = [HISTORY[0] | {"phase": text, "train": {text: 1}}]
    plot(history if plot is viz.plot_history else shown).savefig(svg := io.StringIO(), format="svg")
    assert text in svg.getvalue()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: viz.plot_pairs(explanation(attention={})), "needs 'pairs' weights.* gave none"),
        (lambda: viz.plot_pairs(explanation(), top=0), "top must be at least 1"),
        (lambda: viz.plot_attention(explanation(), columns=0), "columns must be at least 1"),
        (lambda: viz.plot_triplets(explanation(triplets=None)), "no triplets"),
        (
            lambda: viz.plot_balance(explanation(words=[], attention={"balance": np.ones((0, 2))})),
            "no words",
        ),
        (lambda: viz.plot_history([]), "no epochs"),
        (lambda: viz.plot_history([{"phase": "xe"}]), "must list epochs with.*'epoch'"),
        (lambda: viz.plot_history("nowhere"), "can't read nowhere"),
    ],
)
def test_what_cannot_be_drawn_is_explained(draw, message):
    with pytest.raises(InputError, match=message):
        draw()


@pytest.mark.parametrize("plot", PLOTS)
def test_a_missing_matplotlib_gives_the_install_command(plot, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(MissingExtraError, match=r"pip install '.\[plots\]'"):
        plot(explanation())


def test_the_report_loads_no_matplotlib_and_the_figures_no_pyplot(tmp_path):
    program = """if True:
        import sys
        from capblocks import inference, viz
        shown = inference.Explanation(words=["a"], attention={"regions": [[1]]})
        viz.write_report([shown], "report.html", progress=False)
        print("matplotlib" in sys.modules)
        viz.plot_attention(shown).savefig("figure.png")
        print("matplotlib.pyplot" in sys.modules)
    """
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.split() == ["False", "False"]


def test_grids_are_recognised_and_pixels_refer_to_the_full_size_photo():
    shown = explanation()
    for shape in (2, 3), (3, 2), (7, 7):
        assert lay_out(shown.photo, viz.grid_boxes(*shape) * [300, 200, 300, 200], 30).grid == shape
    assert lay_out(shown.photo, viz.grid_boxes(6, 6)[::-1], 30).grid is None
    for photo in shown.photo, None:
        layout = lay_out(photo, LAYOUTS["pixels"], 30)
        assert layout.photo.size == (30, 20)
        np.testing.assert_allclose(layout.boxes, LAYOUTS["fractions"])
    assert shown.photo.size == (300, 200)


def test_only_strong_regions_and_pairs_of_two_regions_stand_out():
    assert strongest(np.array([0.3, 0.05, 0.65])) == [2, 0]
    assert strongest(np.array([0.34, 0.33, 0.33])) == strongest_pairs(np.ones((3, 3))) == []
    assert strongest(np.ones(1)) == [0]
    assert strongest(np.zeros(3)) == strongest_pairs(np.eye(3)) == []
    assert strongest_pairs(np.array([[0.6, 0.1], [0.2, 0.1]])) == [(1, 0, 0.2), (0, 1, 0.1)]


def test_an_image_with_no_regions_or_no_weight_on_them_is_still_drawn():
    for count in 0, 3:
        weights = {"regions": np.zeros((2, count)), "pairs": np.zeros((2, count, count))}
        shown = replace(explanation(), attention=weights, boxes=LAYOUTS["pixels"][:count])
        for plot in viz.plot_attention, viz.plot_pairs:
            assert plot(shown).axes[1].get_xlabel().endswith("stands out" if count else "region")


@pytest.mark.filterwarnings("error:Glyph")
def test_a_letter_that_the_usual_font_lacks_comes_from_another():
    """Among matplotlib's own fonts, only STIX has this one."""
    shown = Explanation(words=["の"], attention={"regions": [[1.0, 0.0]]})
    viz.plot_attention(shown).savefig(io.BytesIO())
