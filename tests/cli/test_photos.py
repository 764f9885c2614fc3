"""Which photos ``caption`` finds, and what it calls them."""

import json
import shutil
from pathlib import Path

import pillow_heif
from PIL import Image


def copy_to(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"scenes/val-000{number}.png", name)


def test_phone_photos_and_linked_folders_are_captioned_and_the_rest_is_counted(capblocks):
    copy_to("photos/a.png", "elsewhere/b.png", "photos/.hidden.png")
    pillow_heif.from_pillow(Image.open("photos/a.png")).save("photos/IMG_1.HEIC")
    for link, target in ("linked", "../elsewhere"), ("loop", "."), ("broken.jpg", "absent.jpg"):
        Path("photos", link).symlink_to(target)
    Path("photos/raw.CR2").touch()
    status, out, err = capblocks("caption earlier/run photos --json --quiet")
    ids = [result["image_id"] for result in json.loads(out)]
    assert (status, ids) == (0, ["IMG_1.HEIC", "a.png", "linked/b.png"])
    assert "skipped 3 besides the 3 photos: 1 .cr2, 1 hidden, 1 unreachable" in err


def test_a_photo_keeps_its_folder_through_captioning_and_scoring(capblocks):
    copy_to("photos/dogs/001.png", "photos/dogs/002.png")
    Path("cats.csv").write_text("image,caption\ncats/001.png,A cat.\ncats/002.png,Two cats.\n")
    command = "caption earlier/run photos --json --quiet --report r.html --references cats.csv"
    _, out, err = capblocks(command)
    assert "no captions for any of these photos" in err
    Path("results.json").write_text(out)
    assert "'dogs/001.png' isn't in" in capblocks("score cats.csv results.json")[0]


def test_a_bare_name_gives_references_only_if_it_means_one_photo(capblocks):
    copy_to("photos/cats/1.png", "photos/dogs/1.png")
    Path("bare.csv").write_text("image,caption\n1.png,A cat.\n")
    report = "--quiet --report r.html --references bare.csv"
    assert "1.png could be" in capblocks(f"caption earlier/run photos {report}")[0]
    assert capblocks(f"caption earlier/run photos/cats {report}")[0] == 0
    assert "A cat." in Path("r.html").read_text("utf-8")
