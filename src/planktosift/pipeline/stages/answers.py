"""Copy the answer log for DVC to track, and pack its labelled images."""

import logging
from collections.abc import Iterator
from functools import partial

from planktosift.config.params import Params
from planktosift.imaging.decoding import decode_image
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.json_files import read_json
from planktosift.io.records import Crop, ReadReport
from planktosift.labels.log import open_log, open_log_file
from planktosift.training_data.artifacts import write_table_if_changed
from planktosift.training_data.pack import pack_crops
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)


def run(workspace: Workspace, params: Params) -> None:
    # The rest of the stage reads the copy, so review can continue meanwhile.
    with open_log(workspace) as log:
        log.copy_to(workspace.log_copy)
    preprocessing = Preprocessing.from_dict(read_json(workspace.preprocessing))
    digests = []
    reasons = []
    with open_log_file(workspace.log_copy) as log:

        def iter_crops() -> Iterator[Crop]:
            for row in log.iter_labelled_images():
                digests.append(row["digest"])
                reasons.append(row["reason"] or "")
                yield Crop(row["id"], row["source"], partial(decode_image, row["png"]), row["sample"], row["label"])

        index = pack_crops(iter_crops(), ReadReport(), preprocessing, workspace.answer_images)
        junk = [name for name, is_junk in log.get_classes().items() if is_junk]
    # The log stores a crop without its footer, so the digest of the original is taken from the log.
    index = index.assign(digest=digests, reason=reasons, junk=index.label.isin(junk))
    write_table_if_changed(index.astype({"digest": str, "reason": str}), workspace.answer_index)
    if len(index):
        logger.info(f"Packed {len(index):,} answers in {index.label.nunique()} classes.")
