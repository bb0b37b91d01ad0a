import sys

from helpers import run_program


def test_classify_keeps_opencv_and_pillow_settings(trained, labelled):
    program = f"""
import warnings, cv2, PIL.Image
def get_settings():
    return cv2.getNumThreads(), PIL.Image.MAX_IMAGE_PIXELS, [entry for entry in warnings.filters if "PIL" in str(entry)]
cv2.setNumThreads(3)
expected = get_settings()
import planktosift
planktosift.load().classify({str(labelled / "NA")!r})
assert get_settings() == expected, get_settings()
"""
    run_program(sys.executable, "-c", program, cwd=trained)
