import base64
import gzip
import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from capblocks.data.readers import MAX_REGIONS, read_features
from capblocks.errors import InputError

FEATURES = np.float32([[1, 2, 3], [4, 5, 6]])
BOXES = np.float32([[0, 0, 10, 20], [5, 5, 30, 40]])
WITH_BOXES = ([[1, 2, 3], [4, 5, 6]], [[0, 0, 10, 20], [5, 5, 30, 40]])
WITHOUT_BOXES = ([[1, 2, 3], [4, 5, 6]], None)


def read(path, wanted=None):
    return {
        key: (features.tolist(), None if boxes is None else boxes.tolist())
        for key, (features, boxes) in read_features(path, wanted)
    }


def row(image_id, features=FEATURES, boxes=BOXES):
    encoded = [base64.b64encode(array.tobytes()).decode() for array in (boxes, features)]
    return "\t".join([str(image_id), "640", "480", str(len(features)), *encoded]) + "\n"


def saved(array=None, **named):
    file = io.BytesIO()
    if named:
        np.savez_compressed(file, **named)
    else:
        np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        row(1) + row(2),
        (row(1) + row(2)).replace("\n", "\r"),
        (row(1) + row(2)).replace("480", "480\tAAAA\tAAAA\tAAAA\tAAAA"),
        "\ufeff" + (row(1) + "\n" + row("002")).replace("\n", "\r\n"),
        "image_id,image_w,image_h,num_boxes,boxes,features\n"
        + (row(1) + row(2)).replace("\t", ","),
        row(1) + "2\t640\t480\t2\tb'{}'\tb'{}'".format(*row(2).split()[-2:]),
    ],
)
def test_tsv(text, write):
    assert read(write(text)) == {"1": WITH_BOXES, "2": WITH_BOXES}


def test_tsv_parts(write):
    first = write(row(1), "train.tsv.0")
    write(gzip.compress(row(2).encode()), "train.tsv.1.gz", beside=first)
    write("About these files", "README", beside=first)
    assert read(first.parent) == {"1": WITH_BOXES, "2": WITH_BOXES}


@given(arrays("<f4", array_shapes(min_dims=2, max_dims=2), elements=st.floats(-9, 9, width=32)))
def test_round_trip(write, features):
    boxes = np.ones((len(features), 4), np.float32)
    expected = {"7": (features.tolist(), boxes.tolist())}
    assert read(write(row(7, features, boxes))) == expected
    assert read(write(saved(feat=features, boxes=boxes), "7.npz")) == expected


def test_every_cut_of_a_row_is_noticed(write):
    path = write("")
    for length in range(1, len(row(2)) - 1):
        path.write_text(row(1) + row(2)[:length])
        with pytest.raises(InputError, match="line 2"):
            read(path)


def test_folder_of_arrays(write):
    first = write(saved(np.float64(FEATURES)), "COCO_val2014_000000000001.npy")
    write(saved(z=FEATURES.reshape(1, 2, 3), x=np.ones(3)), "2.npz", beside=first)
    write(saved(features=FEATURES, boxes=BOXES), "b.jpg.npz", beside=first)
    write(b"resource fork", "._2.npz", beside=first)
    assert read(first.parent) == {"1": WITHOUT_BOXES, "2": WITHOUT_BOXES, "b": WITH_BOXES}


@pytest.mark.parametrize(("stored", "given"), [("f2", "f2"), (">f4", "f4"), ("f8", "f4")])
def test_dtypes(stored, given, write):
    [(_, regions)] = read_features(write(saved(FEATURES.astype(stored)), "1.npy"))
    assert regions.features.dtype == given
    assert type(regions.features) is np.ndarray
    assert regions.features.flags.writeable


def test_unwanted_images_are_not_decoded(write):
    first = write(row(1) + row(2, FEATURES * np.nan), "part.tsv")
    write(b"corrupt", "3.npz", beside=first)
    assert read(first.parent, wanted={"1"}) == {"1": WITH_BOXES}


@pytest.mark.parametrize("damaged", [row(2)[:-9], row(2)[:12], row(2).replace("\t2\t", "\t7\t")])
@pytest.mark.parametrize("place", [0, 1])
def test_a_damaged_row_matters_only_if_it_is_wanted(damaged, place, write):
    path = write("".join([row(1), damaged.strip() + "\n"][:: 1 if place else -1]))
    assert read(path, wanted={"1"}) == {"1": WITH_BOXES}
    with pytest.raises(InputError, match=r"image 2.*truncated"):
        read(path, wanted={"2"})


BAD_FILES = {
    r"line 2 \(image 2\): the features contain NaN": row(1) + row(2, FEATURES * np.inf),
    "line 2.* 2 wide, but those of 1 are 3 wide": row(1) + row(2, FEATURES[:, :2]),
    "line 1.* found 11": row(1).strip() + row(2),
    "line 1: expected an image id": row(""),
    "line 2.* appears twice": row(1) + row(1),
    "line 1.* corrupt base64": row(1).replace("AAAA", "A?AA"),
    "line 1.* need boxes of shape": row(1, boxes=BOXES[:, :2]),
    "holds a pickle": saved(feat=np.array([{}])),
    "never loaded": saved(np.array([{}])),
    "truncated": saved(FEATURES)[:-4],
    "or corrupt": saved(feat=FEATURES)[:-30],
    "no array is named .* found .'other'.": saved(other=FEATURES),
    r"found \(3,\)": saved(np.ones(3)),
    r"found \(0, 3\)": saved(np.ones((0, 3))),
    "channels-first": saved(np.ones((16, 3, 3))),
    "looks channels-first": saved(np.ones((512, 2, 3))),
    r"\(64, 3, 2\) looks": saved(np.ones((1, 64, 3, 2))),
    "real numbers": saved(np.array([["a"]])),
    "infinity": saved(np.float64([[1e300]])),
    "the limit for an image is 4,096": saved(np.ones((MAX_REGIONS + 1, 1))),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_features(message, write):
    with pytest.raises(InputError, match=f"input.txt.*{message}"):
        read(write(BAD_FILES[message]))


def write_hdf5(path, datasets):
    with pytest.importorskip("h5py").File(path, "w") as store:
        store.update(datasets)
    return path


def write_lmdb(path, values, **options):
    with (
        pytest.importorskip("lmdb").open(str(path), **options) as store,
        store.begin(write=True) as tx,
    ):
        for key, value in values.items():
            tx.put(key, value)
    return path


@pytest.mark.parametrize(
    ("datasets", "expected"),
    [
        ({"1": FEATURES}, WITHOUT_BOXES),
        ({"1_features": FEATURES, "1_boxes": BOXES, "1_cls_prob": np.ones((2, 9))}, WITH_BOXES),
        ({"1/features": FEATURES, "1/boxes": BOXES}, WITH_BOXES),
    ],
)
def test_hdf5(datasets, expected, tmp_path):
    assert read(write_hdf5(tmp_path / "store", datasets)) == {"1": expected}


@pytest.mark.parametrize("subdir", [True, False])
def test_lmdb(subdir, tmp_path):
    values = {
        b"1": saved(FEATURES),
        b"2": saved(feat=FEATURES, boxes=BOXES),
        b"3": pickle.dumps(FEATURES),
        b"__keys__": pickle.dumps([1, 2, 3]),
    }
    path = write_lmdb(tmp_path / "store", values, subdir=subdir)
    assert read(path, {"1", "2", "__keys__"}) == {"1": WITHOUT_BOXES, "2": WITH_BOXES}
    with pytest.raises(InputError, match="key '3': this holds a pickle"):
        read(path)


@pytest.mark.parametrize("kind", ["hdf5", "lmdb"])
@pytest.mark.parametrize("length", [100, 40_000])
def test_truncated_store(kind, length, tmp_path):
    path, features = tmp_path / "store", np.ones((100, 200))
    if kind == "hdf5":
        write_hdf5(path, {"1": features})
    else:
        write_lmdb(path, {b"1": saved(features)}, subdir=False)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"store: .*truncated"):
        read(path)


def test_real_features(real_data):
    [(key, regions)] = read_features(real_data / "formats/573223.npz")
    assert (key, regions.features.shape, regions.boxes) == ("573223", (36, 2048), None)


def test_a_grid_gets_its_cells_as_boxes(write):
    ((_, boxes),) = read(write(saved(np.ones((2, 4, 3))), "1.npy").parent).values()
    assert (len(boxes), boxes[1], boxes[4]) == (8, [0.25, 0, 0.5, 0.5], [0, 0.5, 0.25, 1])
