"""Layouts of other tools and datasets, and fields that could be mistaken for each other."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capblocks.data.readers import read_captions
from capblocks.errors import InputError

CAPTIONS = {"a": ("A wet dog.", "A dog runs."), "b": ("Two men sit.",)}
PAIRS = [(name, text) for name, texts in CAPTIONS.items() for text in texts]


def lines(form, header=""):
    return header + "".join(form.format(n, text, k) + "\n" for k, (n, text) in enumerate(PAIRS))


def task(name, *texts):
    made = [{"result": [{"type": "textarea", "value": {"text": [text]}}]} for text in texts]
    cancelled = {"was_cancelled": True, "result": [{"type": "textarea", "value": {"text": ["x"]}}]}
    url = f"/data/local-files/?d=my%20photos/{name}.jpg"
    return {"id": ord(name), "data": {"captioning": url}, "annotations": [*made, cancelled]}


# Each with the id and the file name that it gives the first image.
LAYOUTS = {
    "spaces": (lines("{}.jpg   {}"), "a.jpg", "a.jpg"),
    "ids and tabs": (lines("{}\t {}"), "a", "a"),
    "no header": (lines("{}.jpg,{}"), "a.jpg", "a.jpg"),
    "quoted": (lines('"{}.jpg"\t"{}"'), "a.jpg", "a.jpg"),
    "caption first": (lines("{1}\t{0}.jpg"), "a.jpg", "a.jpg"),
    "numbered columns": (lines("{0}.jpg\t{2}\t{1}"), "a.jpg", "a.jpg"),
    "language tag": (lines("{0}.jpg#enc#{2} {1}"), "a.jpg", "a.jpg"),
    "image_id": (lines("{}.jpg,{}", "image_id,caption\n"), "a.jpg", "a.jpg"),
    "bare id": (lines("{},{}", "ID,Caption\n"), "a", None),
    "row numbers": (lines("{2},{0}.jpg,{1}", "id,image,caption\n"), "a.jpg", "a.jpg"),
    "an index": (lines("{2},{0}.jpg,{1}", ",image,caption\n"), "a.jpg", "a.jpg"),
    "German": (lines("{}.jpg;{}", "Meine Fotos\nFoto;Beschreibung\n"), "a.jpg", "a.jpg"),
    "a folder": (lines("x,{}.jpg,{}", "folder,image,caption\n"), "x/a.jpg", "x/a.jpg"),
    "a qualified name": (lines("{}.jpg,{},7", "image,caption_en,caption_id\n"), "a.jpg", "a.jpg"),
    "a source": (lines("{}.jpg,{},the web", "image,caption,caption_src\n"), "a.jpg", "a.jpg"),
    "lists with gaps": (
        "image,caption\na.jpg,\"['A wet dog.', nan, 'A dog runs.']\"\nb.jpg,['Two men sit.' None]",
        "a.jpg",
        "a.jpg",
    ),
    "Label Studio's table": (
        'caption,captioning,id\n"{""text"": [""A wet dog."", ""A dog runs.""]}",/up/a.jpg,1\n'
        "Two men sit.,/up/b.jpg,2\n",
        1,
        "/up/a.jpg",
    ),
    "Label Studio's tasks": ([task(n, *t) for n, t in CAPTIONS.items()], 97, "my photos/a.jpg"),
    "a map": (CAPTIONS, "a", "a"),
    "a map to objects": ({n: [{"caption": c} for c in t] for n, t in CAPTIONS.items()}, "a", "a"),
    "a map to records": ({n: {"caption": t, "w": 3} for n, t in CAPTIONS.items()}, "a", "a"),
    "LAVIS": (
        [{"image": f"{n}.jpg", "caption": t, "image_id": ord(n)} for n, t in PAIRS],
        97,
        "a.jpg",
    ),
    "pairs": (PAIRS, "a", "a"),
    "a list for each field": (
        {"image_urls": [f"{n}.jpg" for n, _ in PAIRS], "captions": [t for _, t in PAIRS]},
        "a.jpg",
        "a.jpg",
    ),
    "records by row number": (
        {str(k): {"img": n, "caption": t} for k, (n, t) in enumerate(PAIRS)},
        "a",
        "a",
    ),
    "records by class": (
        {n * 2: [{"filename": n, "raw": t}] for n, t in CAPTIONS.items()},
        "a",
        "a",
    ),
    "pycocoevalcap's": (
        {n: [{"image_id": n, "id": 5, "caption": c} for c in t] for n, t in CAPTIONS.items()},
        "a",
        "a",
    ),
    "LLaVA": (
        [{"image": n, "conversations": [{"value": "Say it"}, {"value": t}]} for n, t in PAIRS],
        "a",
        "a",
    ),
    "lists after ids": (
        'a\t["A wet dog.", "A dog runs."]\nb\t[{"caption": "Two men sit."}]',
        "a",
        "a",
    ),
    "tuples": (
        "image,text\na,\"('A wet dog.', 'A dog runs.')\"\nb,\"('Two men sit.',)\"",
        "a",
        "a",
    ),
    "addresses": (lines("{1}\thttp://x/{0}.jpg"), "http://x/a.jpg", "http://x/a.jpg"),
    "other fields": (
        lines("{}.jpg,{},line art,1,Jo Smith", "image,description,drawing,valence,text_source\n"),
        "a.jpg",
        "a.jpg",
    ),
    "annotations alone": ([{"image_id": n, "caption": t} for n, t in PAIRS], "a", None),
    "TextCaps": (
        {
            "dataset_type": "val",
            "data": [
                {"image_id": n, "image_path": f"val/{n}.jpg", "caption_id": 5}
                | {"caption_str": t, "caption_tokens": t.split(), "reference_strs": CAPTIONS[n]}
                for n, t in PAIRS
            ],
        },
        "a",
        "val/a.jpg",
    ),
    "repeated lists": ([{"image": n, "references": CAPTIONS[n]} for n, _ in PAIRS], "a", "a"),
    "repeated images": (
        {
            "images": [{"file_name": n, "id": 7 * 10**18 + ord(n)} for n, _ in PAIRS],
            "annotations": [{"image_id": 7 * 10**18 + ord(n), "caption": t} for n, t in PAIRS],
        },
        7 * 10**18 + 97,
        "a",
    ),
}


@pytest.mark.parametrize(("content", "image_id", "name"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout(content, image_id, name, write):
    images = read_captions(write(content))
    assert [image.captions for image in images] == list(CAPTIONS.values())
    assert (images[0].id, images[0].file_name, images[0].split) == (image_id, name, None)


def test_text_files_beside_photos(tmp_path):
    (tmp_path / "x").mkdir()
    for name in "a.jpg", "x/a.PNG", "c.jpg":
        (tmp_path / name).touch()
    (tmp_path / "a.txt").write_text("A wet dog.\r\n\r\nA dog runs.")
    (tmp_path / "x/a.PNG.txt").write_text("Two men sit.\n")
    found = {image.id: image.captions for image in read_captions(tmp_path)}
    assert found == {"a.jpg": CAPTIONS["a"], "c.jpg": (), "x/a.PNG": CAPTIONS["b"]}


def test_an_image_folder_with_metadata_for_each_split(tmp_path):
    for split in "train", "validation":
        (tmp_path / split).mkdir()
        (tmp_path / split / "metadata.csv").write_text("file_name,text\n1.jpg,A dog\n")
    assert [image.id for image in read_captions(tmp_path)] == ["train/1.jpg", "validation/1.jpg"]


def test_lists_by_split_take_the_first_of_several_views(write):
    record = {"id": "x", "report": "Clear lungs.", "image_path": ["x/0.png", "x/1.png"]}
    document = {"train": [record], "val": [record | {"id": "y", "image_path": ["y/0.png"]}]}
    found = [(i.id, i.file_name, i.captions, i.split) for i in read_captions(write(document))]
    report = ("Clear lungs.",)
    assert found == [("x", "x/0.png", report, "train"), ("y", "y/0.png", report, "val")]


@pytest.mark.parametrize("header", ["split", "Subset", "set", "partition", "usage", "Teil"])
def test_a_split_is_known_by_its_name_or_its_values(header, write):
    images = read_captions(write(f"image,caption,{header}\na.jpg,x,Train\nb.jpg,y,test\n"))
    assert [image.split for image in images] == ["train", "test"]


def test_names_that_only_start_as_splits_do_are_images(write):
    images = read_captions(
        write({name: {"caption": "A dog"} for name in ("train_001", "test_tube")})
    )
    assert [(image.id, image.split) for image in images] == [
        ("train_001", None),
        ("test_tube", None),
    ]


def test_a_class_named_train_is_no_split(write):
    images = read_captions(write("image,caption,label\na.jpg,x,train\nb.jpg,y,bus\n"))
    assert [image.split for image in images] == [None, None]


def test_a_path_tells_apart_photos_that_share_a_file_name(write):
    text = "file_name,path,caption\n1.jpg,cats/1.jpg,x\n1.jpg,dogs/1.jpg,y\n"
    assert [image.id for image in read_captions(write(text))] == ["cats/1.jpg", "dogs/1.jpg"]


@pytest.mark.parametrize("flag", ["is_precanned", "is_rejected"])
def test_flagged_captions_are_counted_and_left_out(flag, write):
    notes = [{"image_id": 1, "caption": f"text {n}", flag: n > 0} for n in range(3)]
    table = f"image,caption,{flag}\n1,text 0,False\n1,text 1,True\n1,text 2,1\n"
    for content in {"images": [{"id": 1}], "annotations": notes}, table:
        (image,) = read_captions(write(content))
        assert (image.captions, image.flagged) == (("text 0",), 2)


@pytest.mark.parametrize(
    ("content", "role", "candidates", "choice"),
    [
        ("image,caption_x,comment\na.jpg,A dog,bad", "text", "'comment', 'caption_x'", "caption_x"),
        ("image,Titel,comment\na.jpg,A dog,too dark", "text", "'comment', 'Titel'", "titel"),
        ("image,text,caption_en\na.jpg,STOP,A dog", "text", "'text', 'caption_en'", "caption_en"),
        ("image,en,de\na.jpg,A dog,Ein Hund", "text", "'en', 'de'", "en"),
        ("a.jpg#en#0 A dog\na.jpg#de#0 Ein Hund", "text", "'en', 'de'", "en"),
        ("left,right,caption\na.jpg,b.jpg,A dog", "image", "'left', 'right'", "left"),
        ("image,caption,old,new\na.jpg,A dog,train,test", "split", "'old', 'new', none", "new"),
        ("image,caption,is_train\na.jpg,A dog,0", "split", "'is_train', none", "none"),
    ],
)  # fmt: skip
def test_an_ambiguous_role_lists_the_candidates_and_an_option_settles_it(
    content, role, candidates, choice, write
):
    with pytest.raises(InputError, match=f"--column {role}=NAME from {candidates}$"):
        read_captions(write(content))
    (image,) = read_captions(write(content), {role: choice})
    assert (image.id, image.captions) == ("a.jpg", ("A dog",))


def karpathy(*splits):
    shared = {"filename": "a.jpg", "sentences": [{"raw": "A dog"}]}
    return {"images": [{**shared, "imgid": n, "split": split} for n, split in enumerate(splits)]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (karpathy("train", "test"), "image 2: image 'a.jpg' is in two splits"),
        ('image\tcaption\na.jpg\t"A dog\nb.jpg\tA cat\nc.jpg\tA 12"\n', "line 2: a quote opens"),
        ('id\tcaption\nx\t"A dog\ny\tA 12"\n', "line 2: a quote opens"),
        ('caption,image\n"A dog,a.jpg\nA 12",b.jpg\n', "line 2: a quote opens"),
        ("image_id,image,caption\n1,a.jpg,x\n1,b.jpg,y", "id 1 is both.*--column id=none"),
        ("image,caption\na.jpg,\"['A dog', 'A ca\"", "line 2: a caption should be text"),
        ("image,caption\na.jpg,\"['A dog', 3]\"", "line 2: a caption should be text, not 3"),
        (
            {
                "images": [{"id": 1}],
                "annotations": [{"image_id": 1, k: "x"} for k in ("caption", "c")],
            },
            "annotation 2: 'caption' is missing",
        ),
        ("image,caption\na.jpg,x\na.JPG,y", "line 3: 'a.JPG' may or may not be 'a.jpg'"),
        ("image,caption\na,x\na.jpg,y", "may or may not be"),
        ("image,label\na.jpg,dog\n", "no field holds captions.*'image', 'label'"),
        ({"image": ["a.jpg"], "caption": ["A dog", "A cat"]}, "a record for each image"),
        ("id,big,small,caption\n1,2.jpg,t2.jpg,A cat", "several fields name photos"),
        ("file_name,text,caption_text\na.jpg,STOP it,A sign", "'text', 'caption_text'"),
        ({"image": "a.jpg", "text": "Describe it.", "answer": "A dog"}, "'text', 'answer'"),
        ({"picture": "a", "caption": "A dog"}, "no field names the image"),
        ("image,caption,data_split\na,x,train\nb,x,test\nc,x,unused", "unknown split 'unused'"),
        ([{"data": {"image": "a.jpg"}, "annotations": [{"result": None}, "x"]}], "no field holds"),
        ({f"{n}.jpg": {str(n): "A dog"} for n in range(2000)}, "2,001 different fields"),
    ],
)
def test_what_could_be_misread_is_refused(content, message, write):
    with pytest.raises(InputError, match=message):
        read_captions(write(content))


@pytest.mark.parametrize(
    ("columns", "message"), [({"text": "x"}, "no field 'x'"), ({"photo": "image"}, "not 'photo'")]
)
def test_a_wrong_choice_of_column_is_named(columns, message, write):
    with pytest.raises(InputError, match=message):
        read_captions(write("image,caption\na.jpg,A dog"), columns)


@given(
    st.lists(st.text(st.sampled_from("ab ,;|"), max_size=9).map("A b{}.".format), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [["My photos"]], [["Foto", "Titel"]], [["My photos"], ["Foto", "Titel"]]]),
)
def test_no_row_is_lost_whatever_stands_above_it(write, captions, separator, quoting, above):
    text, rows = io.StringIO(), [(f"{n}.jpg", caption) for n, caption in enumerate(captions)]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([*above, *rows])
    assert [(image.id, *image.captions) for image in read_captions(write(text.getvalue()))] == rows


@pytest.mark.parametrize("header", ["image", "image_id"])
def test_an_accent_is_the_same_however_it_is_encoded(header, write):
    (image,) = read_captions(write(f"{header},caption\ncaf\u00e9,x\ncafe\u0301,y"))
    assert image.captions == ("x", "y")


def test_row_numbers_do_not_take_the_place_of_numbered_photos(write):
    path = write("id,image,caption\n1,2.jpg,A cat\n2,1.jpg,A dog")
    with pytest.raises(InputError, match="--column id=NAME from 'id', none"):
        read_captions(path)
    for choice, ids in ("none", ["2.jpg", "1.jpg"]), ("id", [1, 2]):
        assert [image.id for image in read_captions(path, {"id": choice})] == ids


@pytest.mark.parametrize(
    "content",
    [
        "image,caption,subset\na,A dog,train2014\nb,A cat,test2014",
        {"train": {"a": ["A dog"]}, "test_public": {"b": ["A cat"]}},
        {
            "images": [{"id": n, "coco_url": "x.jpg", "flickr_url": "y.jpg"} for n in "ab"],
            "annotations": [
                {"image_id": n, "text": "A dog", "split": split}
                for n, split in [("a", "train"), ("a", "train"), ("b", "test")]
            ],
        },
    ],
)
def test_splits_under_other_names_and_in_other_places(content, write):
    assert [image.split for image in read_captions(write(content))] == ["train", "test"]
    assert not any(image.split for image in read_captions(write(content), {"split": "none"}))


def test_label_studios_other_text_areas_are_no_captions(write):
    areas = {"caption": "A dog", "notes": "too dark"}
    result = [
        {"type": "textarea", "from_name": k, "value": {"text": [x]}} for k, x in areas.items()
    ]
    tasks = [{"data": {"image": "a.jpg"}, "annotations": [{"result": result}]}]
    tasks.append({"data": {"image": "b.jpg"}, "annotations": []})
    assert [image.captions for image in read_captions(write(tasks))] == [("A dog",), ()]


@pytest.mark.parametrize("caption", ["A dog.\nSee b.jpg, the same", "['Sunset', 1920] by Monet"])
def test_a_caption_may_look_a_little_like_a_row_or_a_list(caption, write):
    assert read_captions(write(f'image,caption\na.jpg,"{caption}"'))[0].captions == (caption,)
