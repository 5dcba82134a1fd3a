"""Label files, as tools export them and as people save them."""

from pathlib import Path

import pytest

from composite.data.label_files import read_label_file
from composite.errors import DataError
from support.files import create_files

CROP_HEADER = "path,label,x,y,width,height\n"


def read_rows(text, name="labels.csv", images="{a,b}.jpg"):
    """Return the path, the label and the split of each image that `text` lists."""
    entries = read_label_file(create_files(images, (name, text)) / name)
    return [(str(e.image).removeprefix("tree/"), *e.class_path, e.split) for e in entries]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.jpg,cat\nb.jpg,dog\n",
        "\ufeffLabel;File Name\r\ncat;a.jpg\r\n;\r\ndog;./b.jpg",
        'My labels\n\npath\tlabel\n"a.jpg"\t cat\u200b\nb.jpg\tdog \n',
        "a.jpg,cat\nb.jpg,dog\n",
        "path,label\na.jpg,cat\npath,label\nb.jpg,dog\na.jpg,cat\n",
        ",Filename,Label,ClassName\n0,a.jpg,0,cat\n1,b.jpg,1,dog\n",
        "image_id,target,width,height,status\na.jpg,cat,9,9,valid\nb.jpg,dog,9,9,valid\n",
        "path,labels\na.jpg,['cat']\nb.jpg,['dog']\n",
        "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1\n",
        "filename,cat,dog\na.jpg,TRUE,\nb.jpg,0.0,1.0\n",
    ],
)
def test_equivalent_tables_give_same_rows(text):
    assert read_rows(text) == [("a.jpg", "cat", None), ("b.jpg", "dog", None)]


def test_json_lines():
    text = '{"file_name": "a.jpg", "label": 0}\n\n{"label": 1, "file_name": "b.jpg"}\n'
    assert read_rows(text, "metadata.jsonl") == [("a.jpg", "0", None), ("b.jpg", "1", None)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,label,split\na.jpg,cat,Training\nb.jpg,cat,TEST", ["train", "test"]),
        ("path,label,split\na.jpg,cat,train\nb.jpg,,test", ["train", "unlabeled"]),
        ("filepaths,labels,data set\na.jpg,cat,train\nb.jpg,cat,valid", ["train", "val"]),
        ("path,label,subset\na.jpg,cat,test\nb.jpg,cat,test", ["test", "test"]),
        ("path,label,is_valid\na.jpg,cat,False\nb.jpg,cat,True", ["train", "val"]),
        ("path,cat,dog,is_test\na.jpg,1,0,0\nb.jpg,1,0,1", ["train", "test"]),
        ("a.jpg,cat,train\nb.jpg,cat,test", ["train", "test"]),
        ("path,label\na.jpg,train\nb.jpg,test", [None, None]),
    ],
)
def test_split_column(text, expected):
    assert [row[-1] for row in read_rows(text)] == expected


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["training", "test"], ["train", "test"]),
        (["dev/seg_train", "dev/seg_test"], ["train", "test"]),
        (["images", "val"], ["train", "val"]),
        (["test/train", "train/train"], ["test", "train"]),
        (["bus", "train"], [None, None]),
    ],
)
def test_split_is_inferred_from_paths(directories, expected):
    create_files(*(f"{directory}/1.jpg" for directory in directories))
    rows = read_rows("".join(f"{d}/1.jpg,train\n" for d in directories))
    assert [row[-1] for row in rows] == expected


@pytest.mark.parametrize("names", ["x,y,w,h", "A,a,B,b", "label,class,image,file"])
def test_one_hot_classes_can_have_any_name(names):
    text = f"filename,{names}\na.jpg,1,0,0,0\nb.jpg,0,1,0,0\n"
    assert [row[1] for row in read_rows(text, "_classes.csv")] == names.split(",")[:2]


def test_one_hot_row_without_class_is_unlabeled():
    text = "filename,Unlabeled,cat\na.jpg,1,0\nb.jpg,0,0\n"
    assert read_rows(text) == [("a.jpg", "unlabeled"), ("b.jpg", "unlabeled")]


@pytest.mark.parametrize(
    ("name", "cell", "image"),
    [
        ("labels.csv", "sub\\a.jpg", "sub/a.jpg"),
        ("labels.csv", "é.jpg", "e\u0301.jpg"),
        ("labels.csv", "e\u0301.jpg", "é.jpg"),
        ("labels.csv", "a.jpg", "images/a.jpg"),
        ("train.csv", "a.jpg", "train_images/a.jpg"),
    ],
)
def test_path_is_resolved(name, cell, image):
    assert read_rows(f"path,label\n{cell},cat", name, image) == [(image, "cat", None)]


@pytest.mark.parametrize(
    "text",
    [
        f"{CROP_HEADER}a.jpg,cat,1,2,30,40\na.jpg,dog,5.400,0,8.000,9.000\nb.jpg,dog,,,,",
        "path,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,31,42\na.jpg,dog,5,0,13,9\nb.jpg,dog",
    ],
)
def test_crop_columns(text):
    images = [row[0] for row in read_rows(text)]
    assert images == ["a.jpg#xywh=1,2,30,40", "a.jpg#xywh=5,0,8,9", "b.jpg"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("photo,breed\na.jpg,cat", "needs a header"),
        ("path,is_cat\na.jpg,1\nb.jpg,0", "needs a header"),
        ("path,label\n", "lists no images"),
        ("path,label,Label\na.jpg,cat,dog", "line 1: the column 'label' occurs twice"),
        ("path,label\na.jpg,cat\nc.jpg,cat", "line 3: there is no file tree/c.jpg"),
        ("path,label\n,cat", "line 2: the path is empty"),
        ("path,label\na.jpg,", "line 2: the label is empty"),
        ("path,label\na.jpg,cat,black", "line 2: there are more cells than columns"),
        ("path,label\na.jpg,cat\na.jpg,dog", "another label or split on line 2"),
        ("path,label,split\na.jpg,cat,train\na.jpg,cat,test", "another label or split on line 2"),
        ("path,label,split\na.jpg,cat,2", "line 2: the split must be train, val or test; got '2'"),
        ("path,label,set\na.jpg,cat,train\nb.jpg,cat,test\na.jpg,cat,tst", "got 'tst'"),
        ("path,cat,dog\na.jpg,1,1", "line 2: an image has one class, but this one has cat, dog"),
        ('path,labels\na.jpg,"[1, 2]"', "line 2: an image has one class"),
        ("path,label,x,y\na.jpg,cat,1,2", "only some of the crop columns"),
        (f"{CROP_HEADER}a.jpg,cat,1,2,,4", "line 2: x, y, width, height must give a region"),
        (f"{CROP_HEADER}a.jpg,cat,1,2,0,4", "must give a region"),
        (f"{CROP_HEADER}a.jpg,cat,0,0,1,1", "must give a region"),
        (f"{CROP_HEADER}a.jpg,cat,nan,0,9,9", "must give a region"),
        (f'{CROP_HEADER}a.jpg,cat,0,0,"1,200",9', "1,200 may have a thousands separator"),
        (f"{CROP_HEADER}a.jpg,cat,0,0,1.200,9", "1.200 may have a thousands separator"),
        ("path,cat,dog\na.jpg,1,0\nb.jpg,n/a,1", "line 3: 'cat' must be 0 or 1; got 'n/a'"),
    ],
)
def test_invalid_table_is_rejected_with_cause(text, message):
    with pytest.raises(DataError, match=message):
        read_rows(text)


def test_other_encoding_is_rejected():
    Path("labels.csv").write_text("path,label\na.jpg,café", encoding="cp1252")
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read_label_file(Path("labels.csv"))
