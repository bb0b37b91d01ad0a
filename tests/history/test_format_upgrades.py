import sqlite3
from contextlib import closing

import numpy as np

from planktosift.history.descriptors import unpack_descriptors
from planktosift.history.migrations import MIGRATIONS
from planktosift.io.database import open_database


def test_format_2_keeps_sightings_descriptors_and_backlog(tmp_path):
    path = tmp_path / "history.db"
    descriptor = np.random.default_rng(0).normal(0, 0.09, 131).astype(np.float16)
    with open_database(path, MIGRATIONS[:2]) as connection:
        connection.execute(
            "INSERT INTO predictions (object, model, descriptor) VALUES (1, 1, ?), (2, 1, NULL)", [descriptor.tobytes()]
        )
        connection.execute("INSERT INTO sightings VALUES ('s', 'h', '', 'i', 1, 2, 3, 4, 1)")
        connection.execute("INSERT INTO files (turn, watched, path) VALUES (3, 's', 'h')")
        connection.execute("INSERT INTO progress VALUES (1, 's', 0, 9), (2, 's', 7, 9)")
    with open_database(path, MIGRATIONS), closing(sqlite3.connect(path)) as connection:
        blobs = [blob for (blob,) in connection.execute("SELECT descriptor FROM predictions")]
        np.testing.assert_allclose(unpack_descriptors(blobs, 3), [descriptor, 0 * descriptor], atol=1 / 500)
        assert connection.execute("SELECT unread FROM progress").fetchall() == [("[]",), ("[[0,7]]",)]
        connection.execute("UPDATE files SET gone = 1")
        assert connection.execute("SELECT * FROM sightings").fetchall() == [("s", "h", "", "i", 1, 2, 3, 4, 0)]


def test_format_3_drops_only_derived_estimates(tmp_path):
    path = tmp_path / "history.db"
    with open_database(path, MIGRATIONS[:3]) as connection:
        connection.executescript(
            """INSERT INTO models (model, digest, library, fit) VALUES (1, 'd', x'01', x'02');
            INSERT INTO predictions (object, model, descriptor) VALUES (1, 1, x'03');
            INSERT INTO draws VALUES ('image', 0.25);
            INSERT INTO estimates (sample, strength) VALUES (1, 10);
            INSERT INTO sums VALUES (1, '[]', x'04')"""
        )
    with open_database(path, MIGRATIONS), closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT library, fit, trained FROM models").fetchall() == [(b"\1", None, None)]
        assert connection.execute("SELECT descriptor FROM predictions").fetchall() == [(b"\3",)]
        assert connection.execute("SELECT * FROM draws").fetchall() == [("image", 0.25)]
        assert not connection.execute("SELECT sample FROM estimates UNION SELECT sample FROM sums").fetchall()
