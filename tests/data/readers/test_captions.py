import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capblocks.data.readers import (
    MAX_CAPTION_CHARACTERS,
    CaptionedImage,
    read_captions,
    read_results,
    read_split,
)
from capblocks.errors import InputError

TWO_PHOTOS = [
    CaptionedImage("a.jpg", "a.jpg", ("A dog, wet", 'A "café"'), None),
    CaptionedImage("b.jpg", "b.jpg", ("Two men",), None),
]
LAYOUTS = [
    'a.jpg#0\tA dog, wet\na.jpg#1\tA "café"\nb.jpg#0\tTwo men\n',
    'a.jpg#0 A dog, wet\nb.jpg#0 Two men\na.jpg#1 A "café"',
    'a.jpg#0,"A dog, wet"\na.jpg#1,"A ""café"""\nb.jpg#0,Two men\n',
    'image,caption\na.jpg,"A dog, wet"\na.jpg,"A ""café"""\nb.jpg,Two men\n',
    'My photos\n\n"Caption";"Image";\nA dog, wet;a.jpg;\n;;\nA "café";a.jpg;\nTwo men;b.jpg;\n',
    'image_name| comment_number| comment\na.jpg| 0| A dog, wet\na.jpg| 1| A "café"\n'
    "b.jpg| 0   Two men\n",
    'file_name,text\na.jpg,"[\'A dog, wet\', \'A ""café""\']"\nb.jpg,Two men\n',
    "File Name\tprompt\na.jpg\t['A dog, wet' 'A \"café\"']\nb.jpg\t[\"Two men\"]\n",
    'image;caption_1;caption_2\na.jpg;A dog, wet;A "café"\nb.jpg;Two men;\n',
    '{"file_name": "a.jpg", "text": ["A dog, wet", "A \\"café\\""], "width": 3}\n'
    '{"text": "Two men", "file_name": "b.jpg"}\n',
]
SAVINGS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
}


def coco(*annotations, ids=(1,)):
    return {
        "images": [{"id": image_id, "file_name": f"{image_id}.jpg"} for image_id in ids],
        "annotations": [{"image_id": image_id, "caption": text} for image_id, text in annotations],
    }


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_agree(layout, saving, write):
    assert read_captions(write(SAVINGS[saving](layout))) == TWO_PHOTOS


@pytest.mark.parametrize(
    "text", ['a.jpg#0\t" Stop " it says', 'image_name| comment\na.jpg| " Stop " it says']
)
def test_unquoted_formats_keep_their_quotes(text, write):
    assert read_captions(write(text))[0].captions == ('" Stop " it says',)


@pytest.mark.parametrize("spell", [int, str, float])
def test_coco(spell, write):
    document = coco((spell(7), " A dog\nruns "), (7, "A cat"), ids=(7, 8))
    document["images"][0]["id"] = spell(7)
    assert read_captions(write(document)) == [
        CaptionedImage(7, "7.jpg", (" A dog\nruns ", "A cat"), None),
        CaptionedImage(8, "8.jpg", (), None),
    ]


def test_coco_without_images(write):
    path = write({"annotations": [{"image_id": 3, "caption": "A dog"}]})
    assert read_captions(path) == [CaptionedImage(3, None, ("A dog",), None)]


def test_karpathy(write):
    shared = {"filename": "a.jpg", "sentences": [{"raw": "A dog.", "tokens": ["a", "dog"]}]}
    images = [
        {**shared, "imgid": 0, "cocoid": 42, "filepath": "val2014", "split": "restval"},
        {**shared, "imgid": 1, "split": "test"},
    ]
    assert read_captions(write({"images": images})) == [
        CaptionedImage(42, "val2014/a.jpg", ("A dog.",), "train"),
        CaptionedImage(1, "a.jpg", ("A dog.",), "test"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(coco((1, "A dog")))[:-9], "invalid or truncated JSON"),
        (coco((2, "A dog")), "annotation 1: image 2 isn't among"),
        (coco((1, "A dog"), (1, None)), "annotation 2: a caption should be text"),
        (coco((1, "a" * (MAX_CAPTION_CHARACTERS + 1))), "annotation 1: .* the limit is 10,000"),
        (
            coco() | {"images": [{"id": 1, "file_name": "a"}, {"id": "1", "file_name": "b"}]},
            "image 2: id 1 is both 'a' and 'b'",
        ),
        ({"images": [{"imgid": 0, "sentences": [], "split": "x"}]}, "image 1: unknown split 'x'"),
        ([{"image_id": 1, "caption": "A dog"}], "these are COCO results"),
        ('{"file_name": "a.jpg", "text": "x"}\n\n{"text": "y"}', "line 3: 'file_name' is missing"),
        ('image,caption\na.jpg,"A\ndog"\nb.jpg,"A cat\nc.jpg,x\n', "line 4: a quote is misplaced"),
        ("image,caption\na.jpg,A dog, wet\n", "line 2: more fields"),
        ("image,caption\na.jpg,A dog\nb.j", "line 3: only 1 of"),
        ("image,caption\na.jpg,\n", "line 2: the caption is empty"),
        ("image,caption\n", "lists no images"),
        ("image,caption,text\na.jpg,x,y\n", "--column text=NAME from 'caption', 'text'"),
        ("image,caption,split\na.jpg,x,train\na.jpg,y,dev\n", "line 3: .* in two splits"),
        ("a.jpg#0\tA dog\nruns\n", "line 2: expected 'name.jpg#0"),
        ("a.jpg#0\tA dog\tchecked\n", "line 1: a tab inside the caption"),
        ("a.jpg\nb.jpg\n", "not a known caption format"),
    ],
)
def test_bad_captions(content, message, write):
    with pytest.raises(InputError, match=f"input.txt.*{message}"):
        read_captions(write(content))


captions = st.text(st.sampled_from("ab é\n\t,;|\"'#\u2028"), min_size=1).map(str.strip).filter(bool)
photos = st.dictionaries(
    st.integers(0, 99).map("{}.jpg".format), st.lists(captions, min_size=1, max_size=3), min_size=1
)


@given(photos, st.sampled_from(",;\t|"))
def test_csv_round_trip(write, photos, separator):
    text = io.StringIO()
    rows = [(name, caption) for name, texts in photos.items() for caption in texts]
    csv.writer(text, delimiter=separator).writerows([("image", "caption"), *rows])
    images = read_captions(write(text.getvalue()))
    assert {image.id: list(image.captions) for image in images} == photos


@given(photos)
def test_json_lines_round_trip(write, photos):
    records = [{"file_name": name, "text": texts} for name, texts in photos.items()]
    text = "\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    assert {image.id: list(image.captions) for image in read_captions(write(text))} == photos


def test_split(write):
    path = write('\ufeffImage\r\na.jpg\r\n\r\n 42 \r\n"b, c.jpg"\r\na.jpg')
    assert read_split(path) == ["a.jpg", "42", "b, c.jpg"]


@pytest.mark.parametrize("text", ["a.jpg#0\tA dog", "a.jpg,b.jpg", "1,2", "[1, 2]"])
def test_split_wants_one_name_a_line(text, write):
    with pytest.raises(InputError, match="line 1: expected one image"):
        read_split(write(text))


def test_results_keep_ids_as_written(write):
    records = [
        {"image_id": 1, "caption": "a dog", "score": 2},
        {"image_id": "2", "caption": ""},
        {"image_id": "c.jpg", "caption": "a\ncat"},
    ]
    assert read_results(write(records)) == {1: "a dog", "2": "", "c.jpg": "a\ncat"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"image_id": 1, "caption": ""}, {"image_id": "1", "caption": ""}], "result 2: .* twice"),
        ([{"image_id": 1}], "result 1: 'caption' is missing"),
        ([{"image_id": None, "caption": "a"}], "result 1: expected an image id"),
        ([{"image_id": 1, "caption": ["a"]}], "result 1 .*should be text"),
        (coco(), "expected COCO results"),
        ([], "expected COCO results"),
    ],
)
def test_bad_results(content, message, write):
    with pytest.raises(InputError, match=message):
        read_results(write(content))


@pytest.mark.parametrize(
    ("name", "image_count", "caption_count"),
    [
        ("coco/captions_val2017.json", 5000, 25014),
        ("flickr8k/Flickr8k.token.txt", 7092, 35460),
        ("formats/kaggle_captions.txt", 200, 1000),
        ("formats/karpathy_flickr8k_excerpt.json", 199, 995),
    ],
)
def test_real_captions(name, image_count, caption_count, real_data):
    images = read_captions(real_data / name)
    assert len(images) == image_count
    assert sum(len(image.captions) for image in images) == caption_count


def test_real_split_and_results(real_data):
    assert len(read_split(real_data / "flickr8k/Flickr_8k.devImages.txt")) == 1000
    assert len(read_results(real_data / "coco/magic_results.json")) == 4982
