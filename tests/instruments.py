"""Builders of small files in the instruments' formats. A set of files is a dict of path to content."""

import numpy as np
from helpers import draw_image, encode_image
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

BIN_NAME = "D20240229T093000_IFCB001"


def make_ifcb_bin(images, name=BIN_NAME, header=(800, 8), adc=(800, 8), extra_header=""):
    """Return the files of a new-schema bin. None in `images` is a trigger without an image.

    `header` and `adc` are the (run, inhibit) times in seconds that the .hdr and the last .adc row declare.
    """
    rows = []
    roi_content = bytearray()
    for number, image in enumerate(images, 1):
        height, width = (0, 0) if image is None else image.shape
        run_time, inhibit_time = (seconds * number / len(images) for seconds in adc)
        offset = len(roi_content)
        rows.append([number, run_time, *[0] * 11, 5, 5, width, height, offset, 0, 0, 0, 0, run_time, inhibit_time])
        roi_content += b"" if image is None else image.tobytes()
    return {
        f"{name}.adc": "".join(",".join(map(str, row)) + "\r\n" for row in rows),
        f"{name}.hdr": "RunTime: {}\r\ninhibitTime: {}\r\n".format(*header) + extra_header if header else "",
        f"{name}.roi": bytes(roi_content),
    }


def format_tsv(rows):
    """Format `rows`, a list of dicts, as an EcoTaxa table with a type line."""
    columns = list(rows[0])
    type_markers = ["[f]" if isinstance(rows[0][column], int | float) else "[t]" for column in columns]
    lines = [columns, type_markers, *(row.values() for row in rows)]
    return "".join("\t".join(map(str, cells)) + "\n" for cells in lines)


def make_ecotaxa_export(objects, table="ecotaxa_haul.tsv", **common_cells):
    """Return the files of an export. `objects` maps each object id to (image, category, status)."""
    directory = table[: table.rfind("/") + 1]
    rows = []
    image_files = {}
    for index, (object_id, (image, category, status)) in enumerate(objects.items()):
        rows.append(
            {
                "img_file_name": f"{index}.png",
                "object_id": object_id,
                "object_annotation_category": category,
                "object_annotation_status": status,
                **common_cells,
            }
        )
        image_files[f"{directory}{index}.png"] = encode_image(image)
    return {table: format_tsv(rows), **image_files}


def make_flowcam_run(count=3):
    """Return `count` images of 40 x 40 pixels, and the files of a run that contains them."""
    images = [draw_image(seed)[:40, :40] for seed in range(count)]
    fields = ["id", "image_x", "image_y", "image_w", "image_h", "collage_file"]
    lines = ["017", "num-fields|6", *(f"{field}|int32" for field in fields)]
    lines += [f"{index + 1}|{40 * index}|0|40|40|run_000001.tif" for index in range(count)]
    collage = encode_image(np.hstack(images), "TIFF")
    return images, {"run.lst": "\r\n".join(lines) + "\r\n", "run_000001.tif": collage, "run_000001_bin.tif": collage}


def add_footer(image, height=31, field=255, ticks=False, text=True, ink=None):
    """Append a scale bar footer of `height` rows. `field` and `ink` are the background and foreground grey levels."""
    ink = 255 - field if ink is None else ink
    canvas = Image.fromarray(np.pad(image, ((0, height), (0, 0)), constant_values=field))
    bottom = canvas.height
    draw = ImageDraw.Draw(canvas)
    draw.fontmode = "1"
    if ticks:
        draw.line([(9, bottom - 2), (9, bottom - 4), (29, bottom - 4), (29, bottom - 2)], ink)
    else:
        draw.rectangle([9, bottom - 5, 19, bottom - 4], ink)
    if text:
        draw.text((9, bottom - 19), "1 mm", ink)
    return np.asarray(canvas)


def render_solid(shape, length, width, angle=0.0, field=200, ink=60, blur=0.8, noise=2, seed=0):
    """Return the image, exact area and exact volume of a `spheroid`, `rod` or `capsule`.

    `length`, `width` and `blur` are in pixels, and `angle` in radians. `field` and `ink` are the background and
    foreground grey levels, and `noise` is the standard deviation of the grey level.
    """
    size = int(length + 24)
    supersampling = 4
    radius = width / 2
    rng = np.random.default_rng(seed)
    grid = np.mgrid[: size * supersampling, : size * supersampling]
    y, x = (grid + 0.5) / supersampling - size / 2 + rng.random((2, 1, 1))
    axial = abs(x * np.cos(angle) + y * np.sin(angle))
    radial = abs(y * np.cos(angle) - x * np.sin(angle))
    cross_section = np.pi * radius**2
    cylinder_length = length - width
    mask, area, volume = {
        "spheroid": (
            np.hypot(axial / length, radial / width) <= 0.5,
            cross_section * length / width,
            cross_section * length * 2 / 3,
        ),
        "rod": ((axial <= length / 2) & (radial <= radius), length * width, cross_section * length),
        "capsule": (
            np.hypot((axial - cylinder_length / 2).clip(0), radial) <= radius,
            cylinder_length * width + cross_section,
            cross_section * (cylinder_length + width * 2 / 3),
        ),
    }[shape]
    coverage = gaussian_filter(mask.reshape(size, supersampling, size, supersampling).mean((1, 3)), blur)
    image = field + (ink - field) * coverage + rng.normal(0, noise, coverage.shape)
    return image.round().clip(0, 255).astype(np.uint8), area, volume
