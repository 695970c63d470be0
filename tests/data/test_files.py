import numpy as np
import pytest

from ncore.data.files import read_file

CLEAN = "size,colour,kind\n1.5,red,cat\n2.25,blue,dog\n-3,red,dog\n4e1,blue,cat\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, target="kind", **options):
        (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_file(tmp_path / "data.csv", target, **options)

    return read


@pytest.mark.parametrize(
    "text, options",
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n,,\n"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("red", "r\u00e9d", 1).replace("red", "re\u0301d"), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (EUROPEAN, {"separator": ";", "decimal": ","}),
        (CLEAN.replace(",", "\t"), {"separator": r"\t"}),
        ("My pets\n\n" + CLEAN, {"skip_rows": 2}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(read, text, options):
    (x, y), columns, classes = read(text, **options)
    assert x.tolist() == [[1.5, 0, 1], [2.25, 1, 0], [-3, 0, 1], [40, 1, 0]] and y.tolist() == [0, 1, 1, 0]
    assert columns == {"size": "number", "colour": "2 categories"} and classes == ["cat", "dog"]


@pytest.mark.parametrize(
    "text, options, message",
    [
        (EUROPEAN, {}, "separated by ';'.*`separator`"),
        (EUROPEAN, {"separator": ";"}, "Line 2, column 'size': '1,5'.*`decimal`"),
        (CLEAN, {"decimal": ","}, "'1.5'.*`decimal`"),
        ("a,kind\n" + '"1,5",x\n"2,5",y\n' * 3, {}, "'1,5'.*`decimal`"),
        ("My pets\n" + CLEAN, {}, "`skip_rows` to 1"),
        ("Pets,of,ours\n\n" + CLEAN, {}, "`skip_rows` to 2"),
        (CLEAN.replace("2.25", ""), {}, "Line 3, column 'size'.*missing"),
        (CLEAN.replace("red", "NA"), {}, "Line 2, column 'colour'.*missing"),
        (CLEAN.replace("2.25", "2 kg"), {}, "Line 3.*'2 kg'"),
        (CLEAN + "Total,1\n", {}, "Line 6 has 2 fields"),
        (CLEAN + "1,red,Cat\n", {}, "'Cat' is also written"),
        (CLEAN + "1,red,cat.\n", {}, "'cat.' is also written"),
        (CLEAN.replace("size", ""), {}, "no name"),
        (CLEAN.replace("colour", "size"), {}, "distinct name"),
        (CLEAN, {"target": "species"}, r"among \['size', 'colour', 'kind'\].*species"),
        (CLEAN, {"ignore": ["id"]}, "ignore='id'"),
        (CLEAN, {"max_megabytes": 1e-5}, "`max_megabytes`"),
        (CLEAN, {"task": "regression"}, "target of text"),
        (CLEAN.encode("utf-16"), {}, "`encoding`"),
        ("name,kind\nann,a\nbo,b\ncy,a\ndi,b\n", {}, "'name'.*`ignore`"),
        ("", {}, "header"),
    ],
)
def test_ambiguous_or_broken_files_name_the_cause(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_the_target_decides_the_task(read):
    assert read(CLEAN, "size").examples.y.tolist() == [[1.5], [2.25], [-3], [40]]
    assert read("a,kind\n1,3\n2,10\n3,3\n").classes == ["3", "10"]
    assert read("a,kind\n1,3\n2,10\n3,3\n", task="regression").classes == []
    assert read("a,kind\n1,3\n1,10\n3,3\n", categorical=["a"]).examples.x.tolist() == [[1, 0], [1, 0], [0, 1]]


def test_npz_files(tmp_path):
    def read(**arrays):
        np.savez_compressed(tmp_path / "data.npz", **arrays)
        return read_file(tmp_path / "data.npz", max_megabytes=0.1)

    images = np.arange(75, dtype="uint8").reshape(3, 5, 5)
    for labels in (np.array(["b", "a", "b"]), np.eye(2)[[1, 0, 1]], np.array([[9], [4], [9]])):
        x, y = read(images=images, labels=labels).examples
        assert (x == images[..., None]).all() and y.tolist() == [1, 0, 1]
    for arrays, message in [
        ({"images": images, "labels": np.array([{}, {}, {}])}, "pickled"),
        ({"pictures": images}, "Found: .'pictures'"),
        ({"x": images, "y": np.arange(4)}, "one label each"),
        ({"x": images * np.nan, "y": np.arange(3)}, "missing values"),
        ({"x": np.zeros((3, 200, 200)), "y": np.arange(3)}, "`max_megabytes`"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(**arrays)
