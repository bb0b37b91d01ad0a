"""Property test: after any sequence of file operations, the counts equal the numbers of imaged objects."""

import dataclasses
import shutil
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from champions import patch_champion
from helpers import draw_image, encode_image, report_object_counts, write_files
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from instruments import make_ecotaxa_export, make_ifcb_bin
from systems import HAS_LINKS

from planktosift.config.params_file import set_params
from planktosift.history.database import open_history
from planktosift.history.samples import count_sample_objects
from planktosift.inference.classifier import Classifier
from planktosift.io.database import begin_transaction
from planktosift.monitoring import recorder, scanner, watcher
from planktosift.workspace.layout import Workspace
from planktosift.workspace.template_files import copy_template

SELECTORS = st.integers(0, 99)
LAYOUTS = st.sampled_from(["loose", "bin", "ecotaxa"])
OPERATIONS = st.sampled_from(["copy", "move", "zip", "zip and delete", *["link"] * HAS_LINKS, "rename files"])


class SimulatedKill(BaseException):
    pass


@dataclasses.dataclass
class ExpectedSample:
    layout: str
    images: list
    index: int
    paths: list
    """The directories and archives that currently contain a copy of the sample."""
    is_recorded: bool = False

    def make_files(self):
        if self.layout == "bin":
            return make_ifcb_bin(self.images, f"D202401{self.index + 1:02}T000000_IFCB001")
        if self.layout == "ecotaxa":
            objects = {f"o{index}": (image, "NA", "predicted") for index, image in enumerate(self.images)}
            return make_ecotaxa_export(objects, "ecotaxa_a.tsv", sample_id=f"haul{self.index}")
        return {f"{index}.png": encode_image(image) for index, image in enumerate(self.images)}


class WatchMachine(RuleBasedStateMachine):
    def __init__(self, classifiers, parent_directory, monkeypatch):
        super().__init__()
        self.classifiers = classifiers
        self.monkeypatch = monkeypatch
        self.workspace = Workspace(Path(tempfile.mkdtemp(dir=parent_directory)))
        copy_template(self.workspace)
        set_params(self.workspace.params, ["watch.sources=inbox", "watch.settle_seconds=0"])
        self.inbox = self.workspace.root / "inbox"
        self.inbox.mkdir()
        self.samples = []
        self.seeds = count()
        self.path_indices = count()
        self.promote_model(0)

    def make_path(self, suffix=""):
        """Return an unused path. Depth and name length vary, because they determine which copy is the original."""
        index = next(self.path_indices)
        return self.inbox / f"{'deep/' * (index % 3 == 2)}{'p' * (9 - index % 4)}{index}{suffix}"

    def select_copy(self, selector):
        """Return a sample that has files, and an index into its `paths`."""
        samples = [sample for sample in self.samples if sample.paths]
        sample = samples[selector % len(samples)]
        return sample, selector // 10 % len(sample.paths)

    def has_files(self):
        return any(sample.paths for sample in self.samples)

    def get_expected_counts(self):
        return sorted(len(sample.images) for sample in self.samples)

    @initialize(layout=LAYOUTS)
    def add_first_sample(self, layout):
        self.add_sample(layout, 3)

    @precondition(lambda self: len(self.samples) < 4)
    @rule(layout=LAYOUTS, object_count=st.integers(3, 5))
    def add_sample(self, layout, object_count):
        images = [draw_image(next(self.seeds)) for _ in range(object_count)]
        sample = ExpectedSample(layout, images, len(self.samples), [self.make_path()])
        write_files(sample.paths[0], sample.make_files())
        self.samples.append(sample)

    @precondition(has_files)
    @rule(selector=SELECTORS, operation=OPERATIONS)
    def apply_operation(self, selector, operation):
        sample, index = self.select_copy(selector)
        path = sample.paths[index]
        new_path = self.make_path(path.suffix)
        new_path.parent.mkdir(exist_ok=True)
        if operation == "move":
            sample.paths[index] = path.rename(new_path)
        elif operation == "link":
            new_path.symlink_to(path)
        elif path.is_file():
            sample.paths.append(Path(shutil.copy(path, new_path)))
        elif operation == "copy":
            sample.paths.append(shutil.copytree(path, new_path))
        elif operation.startswith("zip"):
            sample.paths.append(Path(shutil.make_archive(new_path, "zip", path)))
            if operation == "zip and delete":
                shutil.rmtree(sample.paths.pop(index))
        elif sample.layout == "loose":
            for file in list(path.iterdir()):
                file.rename(file.with_name(f"x{file.name}"))

    @precondition(has_files)
    @rule(selector=SELECTORS)
    def delete_copy(self, selector):
        sample, index = self.select_copy(selector)
        if sample.is_recorded or len(sample.paths) > 1:
            path = sample.paths.pop(index)
            if path.is_file():
                path.unlink()
            else:
                shutil.rmtree(path)

    @precondition(has_files)
    @rule(selector=SELECTORS)
    def correct_image(self, selector):
        sample, _ = self.select_copy(selector)
        # With other copies that differ from the corrected one, the expected count would be ambiguous.
        if len(sample.paths) > 1 or sample.paths[0].is_file():
            return
        self.run_watch()
        sample.images[0] = draw_image(next(self.seeds))
        if sample.layout == "loose":
            min(sample.paths[0].iterdir()).write_bytes(encode_image(sample.images[0]))
        else:
            sample.images = sample.images[: max(2, len(sample.images) - 1)]
            write_files(sample.paths[0], sample.make_files())
        self.run_watch()

    @rule(index=st.integers(0, 1))
    def promote_model(self, index):
        patch_champion(self.monkeypatch, self.classifiers[index])

    @rule(commit_count=st.integers(0, 6))
    def kill_watch(self, commit_count):
        """Abort a run in the transaction that follows `commit_count` commits."""
        transaction_indices = count()

        @contextmanager
        def begin_failing_transaction(connection):
            with begin_transaction(connection):
                yield
                if next(transaction_indices) == commit_count:
                    raise SimulatedKill

        with pytest.MonkeyPatch.context() as monkeypatch, suppress(SimulatedKill):
            for module in (scanner, recorder, watcher):
                monkeypatch.setattr(module, "begin_transaction", begin_failing_transaction)
            watcher.watch_sources(self.workspace, [])

    @rule()
    def run_watch(self):
        watcher.watch_sources(self.workspace, []).raise_for_failures()
        for sample in self.samples:
            sample.is_recorded = True
        with open_history(self.workspace) as connection:
            assert sorted(count_sample_objects(connection).objects) == self.get_expected_counts()

    def teardown(self):
        self.run_watch()
        assert sorted(report_object_counts(self.workspace.root).values()) == self.get_expected_counts()


def test_counts_invariant_under_file_operations(classifier, tmp_path, monkeypatch, request):
    monkeypatch.setattr(recorder, "WRITE_BATCH_SIZE", 2)
    second_classifier = Classifier(dataclasses.replace(classifier.bundle, digest="another", threshold=0.0), "2")
    has_seed = bool(request.config.getoption("hypothesis_seed"))
    machine_settings = settings(
        max_examples=150 if has_seed else 15, stateful_step_count=20, derandomize=not has_seed, phases=[Phase.generate]
    )
    run_state_machine_as_test(
        lambda: WatchMachine([classifier, second_classifier], tmp_path, monkeypatch), settings=machine_settings
    )
