import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capblocks.data.readers import read_triplets
from capblocks.errors import InputError

PREDICTION = {
    "bbox_labels": [1, 2, 3],
    "bbox_scores": [1.0, 0.5, 0.125],
    "rel_pairs": [[0, 2], [0, 1], [1, 0]],
    "rel_labels": [2, 1, 0],
    "rel_scores": [1.0, 0.5, 0.5],
}
RANKED = [("man", "riding", "horse", 0.25), ("man", "wearing", "hat", 0.125)]
NO_PAIRS = {**PREDICTION, "rel_pairs": [[0, 0]], "rel_labels": [1], "rel_scores": [0.5]}
DATA_INFO = {
    "idx_to_files": ["/photos/b.jpg", "/photos/000042.jpg"],
    "ind_to_classes": ["__background__", "Man", "horse", "hat"],
    "ind_to_predicates": ["__background__", "riding", "wearing"],
}
DICTIONARY = {
    "idx_to_label": {"1": "man", "2": "horse", "3": "hat"},
    "idx_to_predicate": {"1": "riding", "2": "wearing"},
}


def test_predictions_keyed_by_position(write):
    path = write({"0": NO_PAIRS, "1": PREDICTION})
    write(DATA_INFO, "custom_data_info.json", beside=path)
    assert dict(read_triplets(path)) == {"b": [], "42": RANKED}
    assert dict(read_triplets(path, top=1, labels=write(DICTIONARY))) == {"b": [], "42": RANKED[:1]}


def test_predictions_keyed_by_path(write):
    path = write({"photos/a.jpg": PREDICTION})
    with pytest.raises(InputError, match="the labels are numbers"):
        list(read_triplets(path))
    write(DICTIONARY, "VG-SGG-dicts.json", beside=path)
    assert dict(read_triplets(path)) == {"a": RANKED}


def test_positions_are_never_taken_for_ids(write):
    with pytest.raises(InputError, match="key '0': this key is a position"):
        list(read_triplets(write({"0": PREDICTION}), labels=write(DICTIONARY)))


def test_visual_genome(write):
    on = {"subject": {"name": "Cup"}, "predicate": "ON  top of", "object": {"names": ["desk", "x"]}}
    images = [{"image_id": "7", "relationships": [on, on, {**on, "predicate": ""}]}]
    text = "\ufeff\r\n" + json.dumps(images, indent=1)
    assert dict(read_triplets(write(text))) == {"7": [("cup", "on top of", "desk", 1.0)]}


def test_visual_genome_record_without_an_id_is_reported(write):
    path = write([{"image_id": 1, "relationships": []}, {"relationships": []}])
    with pytest.warns(UserWarning, match="record 2: skipped"):
        assert dict(read_triplets(path)) == {"1": []}


def test_plain(write):
    path = write(
        {"a.jpg": [["a", "b", "c", 0.9], ["Man", "riding", "horse"], ["a", "b", "c", 0.2]]}
    )
    assert dict(read_triplets(path)) == {"a": [("man", "riding", "horse", 1), ("a", "b", "c", 0.9)]}


labels = st.text("abé", min_size=1)


@given(st.dictionaries(st.tuples(labels, labels, labels), st.floats(0, 1)), st.integers(1, 5))
def test_plain_round_trip(write, scores, top):
    rows = [(*names, score) for names, score in scores.items()]
    [(_, triplets)] = read_triplets(write({"a": rows}), top=top)
    assert set(triplets) <= set(rows)
    assert [triplet.score for triplet in triplets] == sorted(scores.values(), reverse=True)[:top]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": [], "b": [["x", ', "record 2: invalid or truncated JSON"),
        ({"a": [["x", "y"]]}, "key 'a', triplet 1: expected"),
        ({"a": [["x", "y", "z", "nan"]]}, "key 'a', triplet 1: expected"),
        ({"a": [[1, 2, 3]]}, "a label should be text"),
        ({"a": [], "a.jpg": []}, "appears twice"),
        ({}, "lists no images"),
        ([{"relationships": []}], "no record has an 'image_id'"),
        ([{"image_id": 1, "relationships": [{}]}], "relationship 1: 'subject' is missing"),
        ({"2": PREDICTION}, "key '2': .* lists only 2 photos"),
        ({"0": {**PREDICTION, "bbox_labels": [1, 2, 9]}}, "class 9 has no name"),
        ({"0": {**PREDICTION, "bbox_scores": [1]}}, "one entry a box"),
        ({"0": {**PREDICTION, "rel_scores": [1]}}, "one entry a pair"),
        ({"0": {**PREDICTION, "rel_scores": [1, 1, None]}}, "finite numbers"),
        ({"0": {**PREDICTION, "rel_pairs": [[0, 3]] * 3}}, "names box 3"),
        ({"0": {**PREDICTION, "rel_pairs": [[0, -1]] * 3}}, "counted from 0"),
    ],
)
def test_bad_triplets(content, message, write):
    with pytest.raises(InputError, match=f"input.txt.*{message}"):
        list(read_triplets(write(content), labels=write(DATA_INFO)))


def test_real_predictions(real_data):
    graphs = dict(read_triplets(real_data / "formats/ietrans_custom_prediction.json"))
    assert {key: len(graph) for key, graph in graphs.items()} == {"580957": 20, "73": 20, "74": 20}
    assert graphs["74"][0][:3] == ("person", "walking on", "sidewalk")


@pytest.mark.filterwarnings("ignore:.*has no 'image_id'")
def test_real_visual_genome(real_data):
    graphs = dict(read_triplets(real_data / "formats/visual_genome_relationships.json"))
    assert graphs.keys() >= {str(number) for number in range(1, 50)}
    assert graphs["1"][0] == ("shade", "on", "sidewalk", 1.0)
