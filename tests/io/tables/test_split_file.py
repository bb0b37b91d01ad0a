import pytest

from planktosift.errors import InputError
from planktosift.io.tables.split_file import read_split

SPLIT = "path,label,role\n007/a.png,007,train\nNA/é.png,NA,test\nb/c.png,egg<other,spare_particle\n"
SPLIT_VARIANTS = {
    "clean": SPLIT.encode(),
    "semicolons": SPLIT.replace(",", ";").encode(),
    "tabs": SPLIT.replace(",", "\t").encode(),
    "bom and crlf": SPLIT.replace("\n", "\r\n").encode("utf-8-sig"),
    "letter case": SPLIT.replace("path,label,role", "Path,LABEL,Role").replace("train", "Train").encode(),
    "blank rows": SPLIT.replace("\n", "\n\n,,\n").encode(),
    "title": f"Split of June, by label\n\n{SPLIT}".encode(),
    "excel separator line": f"sep=;\n{SPLIT.replace(',', ';')}".encode(),
    "spaces": SPLIT.replace(",", " , ").encode(),
    "backslashes": SPLIT.replace("/", "\\").encode(),
    "concatenated": (SPLIT + SPLIT).encode(),
}


@pytest.mark.parametrize("variant", SPLIT_VARIANTS)
def test_read_split_variants(tmp_path, variant):
    (tmp_path / "split.csv").write_bytes(SPLIT_VARIANTS[variant])
    assert read_split(str(tmp_path / "split.csv")) == {
        "007/a.png": ("007", "train"),
        "NA/é.png": ("NA", "test"),
        "b/c.png": ("egg<other", "spare_particle"),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header with the columns path, label, role"),
        (b"path,label,role\n", "no rows"),
        (b"path,label,role\na,b,trian\n", "line 2: 'trian' is not a role. Did you mean 'train'"),
        (b"path,label,role\na,b,train\na,b,test\n", "line 3: a is listed above"),
        (b"path,label,role\na,,train\n", "line 2: the path or the label is empty"),
        (b"path,label,role\na,b,c,train\n", "line 2: more cells than columns"),
        (b'path,label,role\n"a,b,train\nc,d,test\n', "line 2: a quote opens"),
        (b"path,label,Label,role\n", "two columns are named 'label'"),
        (SPLIT.encode("cp1252"), "not UTF-8"),
        (SPLIT.encode("utf-16"), "not UTF-8"),
        (b"x" * 2**21, "longer than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_split_errors(tmp_path, content, message):
    (tmp_path / "split.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"split\.csv.*{message}"):
        read_split(str(tmp_path / "split.csv"))
