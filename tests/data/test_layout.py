"""The splits and classes of directory trees, modeled on public data sets and export tools."""

from pathlib import Path

import pytest

from composite.data.directories import list_classes, list_training_classes
from composite.data.layout import read_layout
from composite.errors import DataError
from support.files import create_files

TRAIN = {"train": {"cat": 2, "dog": 2}}
TRAIN_TEST = TRAIN | {"test": {"cat": 1, "dog": 1}}
TRAIN_VAL = TRAIN | {"val": {"cat": 1, "dog": 1}}
ALL_SPLITS = TRAIN_TEST | TRAIN_VAL
TWO_IMAGES, ONE_IMAGE = "{cat,dog}/{1,2}.jpg", "{cat,dog}/3.jpg"
ONE_HOT = "filename, cat, dog\n1.jpg, 1, 0\n2.jpg, 0, 1\n"
METADATA = "file_name,label\n1.jpg,cat\n2.jpg,dog\n"
ONE_PER_CLASS = {"cat": 1, "dog": 1}

LAYOUTS = {
    "image_folder": ([TWO_IMAGES], TRAIN),
    "caltech_101": ([f"caltech-101/101_ObjectCategories/{TWO_IMAGES}"], TRAIN),
    "roboflow_folder": ([f"train/{TWO_IMAGES}", f"{{valid,test}}/{ONE_IMAGE}"], ALL_SPLITS),
    "roboflow_multiclass": (
        ["{train,valid}/{1,2}.jpg", ("{train,valid}/_classes.csv", ONE_HOT)],
        {"train": ONE_PER_CLASS, "val": ONE_PER_CLASS},
    ),
    "hugging_face_per_split": (
        ["data/{train,test}/{1,2}.jpg", ("data/{train,test}/metadata.csv", METADATA)],
        {"train": ONE_PER_CLASS, "test": ONE_PER_CLASS},
    ),
    "hugging_face_root_metadata": (
        ["{train,test}/1.jpg", ("metadata.csv", "file_name,label\ntrain/1.jpg,a\ntest/1.jpg,a")],
        {"train": {"a": 1}, "test": {"a": 1}},
    ),
    "hugging_face_unlabeled_test": (
        [
            "{train,test}/{1,2}.jpg",
            ("train/metadata.csv", METADATA),
            ("test/metadata.csv", "file_name,label\n1.jpg,\n2.jpg,\n"),
        ],
        {"train": ONE_PER_CLASS},
    ),
    "captions": ([TWO_IMAGES, ("metadata.csv", "file_name,text\ncat/1.jpg,A cat")], TRAIN),
    "metadata_without_directories": ([TWO_IMAGES, ("metadata.csv", METADATA)], TRAIN),
    "intel_scenes": (
        [
            f"seg_train/seg_train/{TWO_IMAGES}",
            f"seg_test/seg_test/{ONE_IMAGE}",
            "seg_pred/seg_pred/4.jpg",
        ],
        TRAIN_TEST,
    ),
    "chest_xray": (
        [
            f"chest_xray/{{,chest_xray/,__MACOSX/chest_xray/}}train/{TWO_IMAGES}",
            f"chest_xray/{{,chest_xray/}}{{val,test}}/{ONE_IMAGE}",
        ],
        ALL_SPLITS,
    ),
    "malaria_nested_copy": ([f"cell_images/{{,cell_images/}}{TWO_IMAGES}"], TRAIN),
    "plant_village_copy": ([f"{{,plantvillage/}}PlantVillage/{TWO_IMAGES}"], TRAIN),
    "fruits_360": (
        [
            f"fruits-360_dataset/fruits-360/Training/{TWO_IMAGES}",
            f"fruits-360_dataset/fruits-360/Test/{ONE_IMAGE}",
            "fruits-360_dataset/fruits-360/test-multiple_fruits/4.jpg",
        ],
        TRAIN_TEST,
    ),
    "tiny_imagenet": (
        [
            "tiny-imagenet-200/train/{cat,dog}/images/{1,2}.JPEG",
            "tiny-imagenet-200/{val,test}/images/{3,4}.JPEG",
            (
                "tiny-imagenet-200/val/val_annotations.txt",
                "3.JPEG\tcat\t0\t32\t44\t62\n4.JPEG\tdog\t5\t5\t57\t59\n",
            ),
        ],
        TRAIN_VAL,
    ),
    "imagenette": (
        [
            f"train/{TWO_IMAGES}",
            f"val/{ONE_IMAGE}",
            ("noisy_imagenette.csv", "path,noisy_labels_5,is_valid\ntrain/cat/1.jpg,dog,False"),
        ],
        TRAIN_VAL,
    ),
    "class_first": (["{cat,dog}/train/{1,2}.jpg", "{cat,dog}/test/3.jpg"], TRAIN_TEST),
    "class_with_test_subdirectory": ([TWO_IMAGES, "{cat,dog}/test/3.jpg"], TRAIN_TEST),
    "class_in_split_name": (["{cat,dog}_train/{1,2}.jpg", "{cat,dog}_test/3.jpg"], TRAIN_TEST),
    "mvtec": (
        ["{nut,pill}/train/good/1.png", "{nut,pill}/{test,ground_truth}/{good,crack}/2.png"],
        {
            "train": {"nut/good": 1, "pill/good": 1},
            "test": {"nut/crack": 1, "nut/good": 1, "pill/crack": 1, "pill/good": 1},
        },
    ),
    "covid_radiography": (["COVID-19_Dataset/{cat,dog}/{images,masks}/{1,2}.png"], TRAIN),
    "face_masks": (["{mask,no_mask}/1.jpg"], {"train": {"mask": 1, "no_mask": 1}}),
    "cub_segmentations": ([f"{{CUB_200_2011/images,segmentations}}/{TWO_IMAGES}"], TRAIN),
    "omniglot": (
        ["images_background/{Greek,Latin}/c1/1.png", "images_evaluation/Tibetan/c2/1.png"],
        {
            "train": {"images_background/Greek/c1": 1, "images_background/Latin/c1": 1},
            "val": {"c2": 1},
        },
    ),
    "gtsrb": (
        [f"GTSRB/Final_Training/Images/{TWO_IMAGES}", "GTSRB/Final_Test/Images/3.ppm"],
        TRAIN,
    ),
    "gtsrb_kaggle": (
        [
            f"Train/{TWO_IMAGES}",
            "{Test,Meta}/{3,4}.png",
            ("Test.csv", "Width,Height,ClassId,Path\n9,9,cat,Test/3.png\n9,9,dog,Test/4.png"),
        ],
        TRAIN_TEST,
    ),
    "tables_beside_splits": (
        [
            "{train,test}/{1,2}.jpg",
            ("Training_set.csv", METADATA),
            ("Testing_set.csv", "filename\n1.jpg\n2.jpg"),
        ],
        {"train": ONE_PER_CLASS},
    ),
    "cifar_100": (
        ["{train,test}/{bus,train}/1.png"],
        {"train": {"bus": 1, "train": 1}, "test": {"bus": 1, "train": 1}},
    ),
    "cifar_100_superclasses": (
        ["{train,test}/vehicles/{bus,train}/1.png"],
        {"train": {"bus": 1, "train": 1}, "test": {"bus": 1, "train": 1}},
    ),
    "grocery_store": (
        [
            f"dataset/train/Pets/{TWO_IMAGES}",
            f"dataset/{{val,test,iconic-images-and-descriptions}}/Pets/{ONE_IMAGE}",
        ],
        ALL_SPLITS,
    ),
    "classes_with_split_words": (
        ["{train,bullet_train,test_tube,valid,invalid}/1.jpg"],
        {"train": dict.fromkeys(["bullet_train", "invalid", "test_tube", "train", "valid"], 1)},
    ),
    "eval_split": ([f"train/{TWO_IMAGES}", f"eval/{ONE_IMAGE}"], TRAIN_VAL),
    "doubled_splits": (
        [f"training_set/training_set/{TWO_IMAGES}", f"test_set/test_set/{ONE_IMAGE}"],
        TRAIN_TEST,
    ),
    "unpaired_split_names": ([f"aug_train/{TWO_IMAGES}", f"final_test/{ONE_IMAGE}"], TRAIN_TEST),
    "test_beside_classes": ([TWO_IMAGES, f"test/{ONE_IMAGE}"], TRAIN_TEST),
    "qualified_test_beside_classes": ([TWO_IMAGES, f"real_test/{ONE_IMAGE}"], TRAIN_TEST),
    "val_inside_train": (
        [f"train/{TWO_IMAGES}", f"{{train/val,test}}/{ONE_IMAGE}"],
        ALL_SPLITS,
    ),
    "wrapper_with_unlabeled_test": ([f"pets/train/{TWO_IMAGES}", "pets/test/3.jpg"], TRAIN),
    "only_train": ([f"train/{TWO_IMAGES}"], TRAIN),
    "batches_in_classes": (["{cat,dog}/1.jpg", "cat/batch-a/2.jpg", "dog/new/2.jpg"], TRAIN),
    "dates_in_classes": (["{cat,dog}/{2024-05-01,2024-06-01}/1.jpg"], TRAIN),
    "classes_in_batches": (["{photos,more-photos}/{cat,dog}/1.jpg"], TRAIN),
    "qualifiers_as_classes": (["cars/{new,old}/1.jpg"], {"train": {"new": 1, "old": 1}}),
    "qualifiers_as_groups": (
        ["{fresh,rotten}/fig/1.jpg"],
        {"train": {"fresh/fig": 1, "rotten/fig": 1}},
    ),
    "equivalent_names": (["{cat,dog}/1.jpg", "{cat ,\u200bdog}/2.jpg"], TRAIN),
    "case_variants": (["{A,a}/1.jpg"], {"train": {"A": 1, "a": 1}}),
}


def count_images(root):
    """Return the image count of each class of each split."""
    layout = read_layout(root)
    listings = {split: list_classes(layout, split, None) for split in layout.splits}
    return {
        split: {name: len(files) for name, files in listing.files.items()}
        for split, listing in listings.items()
    }


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("wrapper", ["", "pets-v2/pets-v2"])
def test_read_layout_finds_splits_and_classes(files, expected, wrapper):
    create_files(*files, root=Path("tree", wrapper))
    counts = count_images(Path("tree"))
    assert {
        split: {name.removeprefix("pets-v2/"): count for name, count in classes.items()}
        for split, classes in counts.items()
    } == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([f"{{train,other}}/{TWO_IMAGES}"], "tree/other is not named after a split"),
        ([f"{{color,grayscale}}/{TWO_IMAGES}"], "two versions of one data set"),
        ([f"fold{{1,2}}/{{train,test}}/{TWO_IMAGES}"], "two versions of one data set"),
        ([TWO_IMAGES, "dog/greg/3.jpg"], "both images and the subdirectory greg"),
        ([TWO_IMAGES, "cover.jpg"], "cover.jpg is in no class directory"),
        (["cat/{train,test}/1.jpg", "dog/1.jpg"], "tree/dog are in no split"),
        ([f"test/{TWO_IMAGES}"], "has no training images"),
        (["{train,test1}/1.jpg"], "tree/train has no class directories"),
        (["dogs-vs-cats/{train,test1}/1.jpg"], "dogs-vs-cats/train has no class directories"),
        (["images/{train,val}/1.jpg", "labels/train/1.txt"], "has no class directories"),
        (["batch-{1,2}/1.jpg"], "batch-1 are not classes"),
        (["{images,annotations/trimaps}/1.png", "breeds.csv"], "such as tree/breeds.csv"),
        (["1.jpg", ("metadata.csv", METADATA)], "line 3: there is no file tree/2.jpg"),
        (["notes.txt"], "There are no images in tree"),
    ],
)
def test_ambiguous_layout_is_rejected_with_cause(files, message):
    with pytest.raises(DataError, match=message):
        list_training_classes(read_layout(create_files(*files)))


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ([TWO_IMAGES, "meta/{a,b}/1.xml"], "tree/meta has no images, so it is not a class."),
        ([f"{{,copy/}}{TWO_IMAGES}"], "tree/copy repeats the files beside it, and was skipped."),
        ([TWO_IMAGES, "test/1.jpg"], "1 images in tree/test have no label, and were skipped."),
        (["{1,2,3}.jpg", ("labels.csv", METADATA)], "1 images are not listed in tree/labels.csv"),
        ([f"{{train,test,docs}}/{TWO_IMAGES}"], "tree/docs is not a split or a class"),
        ([f"{{entrenar,prueba}}/{TWO_IMAGES}"], "tree/entrenar and tree/prueba have the same"),
    ],
)
def test_read_layout_notes_what_it_skips_or_cannot_distinguish(files, note):
    (actual,) = read_layout(create_files(*files)).notes
    assert actual.startswith(note)


def test_read_layout_keeps_subtree_with_same_names_and_other_content():
    root = create_files(TWO_IMAGES, (f"toy/{TWO_IMAGES}", "other content"))
    assert count_images(root) == {"train": {"cat": 2, "dog": 2, "toy/cat": 2, "toy/dog": 2}}
