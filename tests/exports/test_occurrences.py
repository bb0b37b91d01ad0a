"""`planktosift export dwc`, whose estimates must equal those of counts.csv."""

import pytest
from dwca.read import DwCAReader
from helpers import draw_image, read_csv, run_cli, write_files
from instruments import BIN_NAME, make_ecotaxa_export, make_ifcb_bin

from planktosift.config.params_file import set_params
from planktosift.errors import InputError
from planktosift.exports.dwc import PREDICTED, VALIDATED, DatasetMetadata
from planktosift.exports.occurrences import export_occurrences
from planktosift.monitoring.watcher import watch_sources
from planktosift.reporting.counts.report import write_report
from planktosift.workspace.layout import Workspace

EMPTY_BIN_NAME = "D20240301T000000_IFCB001"
TAXA_CSV = "label,scientificName,AphiaID\n" + (
    "NA,Chaetoceros,1\n007,Thalassiosira,2\n=cmd,Copepoda,3\negg<other,Copepoda,3\nÉcaille $x^$,,\n"
)
POSITIONS_CSV = f"sample,lat,lon,depth\n{BIN_NAME},57.4,11.3,4\n{EMPTY_BIN_NAME},58,11,4\n"


@pytest.fixture
def inbox_workspace(workspace):
    """A workspace whose inbox has enough objects of each taxon to establish its presence."""
    shapes = ["bristly_chain", "swimmer", "straight_spindle"] * 16
    ecotaxa_objects = {
        f"o{index}": (draw_image(50 + index, "bristly_chain"), "NA", "predicted" if index else "validated")
        for index in range(16)
    }
    files = make_ifcb_bin([draw_image(seed, shape) for seed, shape in enumerate(shapes)])
    files |= make_ifcb_bin([], EMPTY_BIN_NAME)
    files |= make_ecotaxa_export(
        ecotaxa_objects, "e/ecotaxa_a.tsv", sample_id="haul", object_lat=1, object_lon=2, object_date="20200101"
    )
    write_files(workspace / "inbox", files)
    set_params(workspace / "params.yaml", ["watch.settle_seconds=0"])
    return Workspace(write_files(workspace, {"taxa.csv": TAXA_CSV, "positions.csv": POSITIONS_CSV}))


def read_archive(path):
    """Return the title, and the events by id, as parsed by an independent reader.

    An event also holds its occurrences by (scientific name, verification status), each with its measurements by type.
    """

    def strip_namespaces(row):
        return {term.rpartition("/")[2]: value for term, value in row.data.items()}

    with DwCAReader(str(path)) as archive:
        events = {}
        for core_row in archive:
            extension_rows = list(map(strip_namespaces, core_row.extensions))
            occurrences = [row for row in extension_rows if "basisOfRecord" in row]
            occurrence_by_id = {row["occurrenceID"]: row for row in occurrences}
            assert len(occurrence_by_id) == len(occurrences)
            for row in extension_rows:
                if "measurementType" in row and row["occurrenceID"]:
                    occurrence_by_id[row["occurrenceID"]][row["measurementType"]] = float(row["measurementValue"])
            events[core_row.id] = strip_namespaces(core_row) | {
                (row["scientificName"], row["identificationVerificationStatus"]): row for row in occurrences
            }
        return archive.metadata.find("dataset/title").text, events


def watch_and_read_counts(workspace):
    watch_sources(workspace, [str(workspace.root / "inbox")])
    report = write_report(workspace, "champion", str(workspace.root / "positions.csv"))
    return read_csv(report.directory / "counts.csv").set_index(["sample", "label"])


@pytest.mark.parametrize("is_watched", [True, False])
def test_archive_matches_counts(inbox_workspace, is_watched):
    root = inbox_workspace.root
    sources = [str(root / "inbox")]
    if is_watched:
        watch_sources(inbox_workspace, sources)
    dataset = DatasetMetadata("A <&> B", "Our lab")
    export_occurrences(inbox_workspace, sources, str(root / "out.zip"), dataset, samples=str(root / "positions.csv"))
    title, events = read_archive(root / "out.zip")
    counts = watch_and_read_counts(inbox_workspace)

    assert title == "A <&> B"
    assert events.keys() == {BIN_NAME, EMPTY_BIN_NAME, "haul"}
    assert events[BIN_NAME]["eventDate"] == "2024-02-29T09:30:00Z"
    assert events[BIN_NAME]["decimalLatitude"] == "57.4"

    present = events[BIN_NAME]["Chaetoceros", PREDICTED]
    assert present["occurrenceStatus"] == "present"
    assert present["scientificNameID"] == "urn:lsid:marinespecies.org:taxname:1"
    for measurement, column in {
        "Count": "adjusted",
        "Count, lower 95% bound": "adjusted_low",
        "Abundance": "adjusted_per_l",
        "Abundance, upper 95% bound": "adjusted_high_per_l",
    }.items():
        assert present[measurement] == float(counts[column][BIN_NAME, "NA"])

    merged = events[BIN_NAME]["Copepoda", PREDICTED]
    assert merged["verbatimIdentification"] == "=cmd | egg<other"
    assert merged["Count"] == pytest.approx(counts.adjusted[BIN_NAME][["'=cmd", "egg<other"]].sum(), abs=0.11)

    for absent in (events[BIN_NAME]["Thalassiosira", PREDICTED], events[EMPTY_BIN_NAME]["Chaetoceros", PREDICTED]):
        assert absent["occurrenceStatus"] == "absent"
        assert absent["individualCount"] == "0"
        assert "Count" not in absent

    validated, predicted = (events["haul"]["Chaetoceros", status] for status in (VALIDATED, PREDICTED))
    assert validated["identificationVerificationStatus"] == "ValidatedByHuman"
    assert predicted["identificationVerificationStatus"] == "PredictedByMachine"
    assert validated["Count"] == 1
    assert validated["identifiedBy"] == "Our lab"
    assert "Abundance" not in predicted
    assert 1 + predicted["Count"] == pytest.approx(counts.adjusted["haul", "NA"])


@pytest.mark.parametrize(
    ("taxa_csv", "message"),
    [
        (TAXA_CSV.replace("NA,Chaetoceros,1\n", ""), "has no row for: NA"),
        (TAXA_CSV.replace("Chaetoceros,1", "Chaetoceros,"), "line 2: NA needs both"),
        (TAXA_CSV, f"{BIN_NAME} has no latitude or longitude"),
    ],
    ids=["class", "id", "position"],
)
def test_missing_metadata_writes_nothing(inbox_workspace, taxa_csv, message):
    root = write_files(inbox_workspace.root, {"names.csv": taxa_csv})
    with pytest.raises(InputError, match=message):
        export_occurrences(
            inbox_workspace,
            [str(root / "inbox")],
            str(root / "out.zip"),
            DatasetMetadata(),
            taxa=str(root / "names.csv"),
        )
    assert not list(root.glob("*out.zip*"))


class TestOutsideWorkspace:
    @pytest.fixture
    def run_export(self, inbox_workspace, tmp_path):
        options = "--model", inbox_workspace.champion, "--taxa", inbox_workspace.taxa
        options += "--samples", inbox_workspace.root / "positions.csv"
        return lambda *arguments, ok=True: run_cli("export", *arguments, *options, cwd=tmp_path, ok=ok)

    def test_archive_matches_workspace_counts(self, inbox_workspace, run_export, tmp_path):
        run_export("dwc", inbox_workspace.root / "inbox", "--out", "dwc.zip")
        _, events = read_archive(tmp_path / "dwc.zip")
        chain_counts = watch_and_read_counts(inbox_workspace).adjusted.xs("NA", level="label")
        assert events[BIN_NAME]["Chaetoceros", PREDICTED]["Count"] == chain_counts[BIN_NAME]
        assert chain_counts.sum() == pytest.approx(32, abs=6)
        assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "dwc.zip"]

    def test_output_cannot_overwrite_source(self, inbox_workspace, run_export, tmp_path):
        run_export("ecotaxa", inbox_workspace.root / "inbox", "--out", "ecotaxa.zip")
        original_content = (tmp_path / "ecotaxa.zip").read_bytes()
        run_export("ecotaxa", "ecotaxa.zip", "--out", "./ecotaxa.zip", ok=False)
        assert (tmp_path / "ecotaxa.zip").read_bytes() == original_content
        assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "ecotaxa.zip"]
