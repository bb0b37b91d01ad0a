import numpy as np

from planktosift.io.image_store import open_memory_map, write_images


def test_write_images_round_trip(tmp_path):
    images = np.arange(1001 * 6, dtype=np.uint8).reshape(1001, 3, 2)
    assert write_images(tmp_path / "images.npy", images, (3, 2)) == 1001
    assert np.array_equal(open_memory_map(tmp_path / "images.npy"), images)
