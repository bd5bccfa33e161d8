import numpy as np
import pytest
import tifffile
from PIL import Image

from oncoflow.bundle.reference import effective_confusion_matrix
from oncoflow.data.ingest import ingest
from oncoflow.errors import OncoflowError
from oncoflow.slides.case import scanned_slides
from oncoflow.slides.necrosis import class_areas, necrosis
from oncoflow.slides.scan import MIN_TISSUE, Tile, TileScale
from tests.slides.mosaics import write_slide
from tests.support import study_for

SCALE = TileScale(1024, 256)
OTHER, DEAD, LIVE = range(3)
SHARP = 2000 * np.eye(3)
COLOURS = np.array([(220, 90, 120), (230, 170, 200), (120, 60, 150)], np.uint8)


def plain(label, share=1.0):
    image = np.full((256, 256, 3), 242, np.uint8)
    image[: round(256 * share)] = COLOURS[label]
    return image


def by_colour(image):
    assert image.shape == (256, 256, 3)
    return "ok", np.eye(3)[np.abs(COLOURS.astype(int) - image[3, 3]).sum(1).argmin()]


def tiles_of(files, classify=by_colour):
    with scanned_slides([(path, None) for path in files], SCALE, classify) as parts:
        return [tile for part in parts if part.scan for tile in part.scan.tiles]


@pytest.mark.parametrize(
    "options", [{}, {"pyramid": False}, {"tile": False, "pyramid": False}], ids=["pyramid", "tiled", "plain"]
)
def test_areas_are_exact_over_edges_slides_and_scales(tmp_path, options):
    grid = [[plain(DEAD), plain(LIVE, 0.25), plain(DEAD)], [None, plain(OTHER), plain(LIVE)]]
    first = write_slide(tmp_path / "a.tif", grid, mpp=1, crop=(2560, 1280), **options)
    second = write_slide(tmp_path / "b.tif", [[plain(LIVE), plain(DEAD, 0.5)]], mpp=0.5, **options)
    tiles = tiles_of([first, second])
    expected = np.array([0.25, 1 + 0.5 + 0.5, 0.25 + 0.125 + 1])
    assert class_areas(tiles, 3) == pytest.approx(1.024**2 * expected, rel=0.005)
    assert necrosis(tiles, DEAD, LIVE, SHARP).percent == pytest.approx(100 * 2 / 3.375, abs=0.1)


def test_real_tiles_with_their_true_labels(real_data, store, tmp_path):
    study = study_for(real_data / "osteosarcoma", "data.partial=true", name="osteosarcoma")
    rows = [row for row in ingest(study, store, keep_files=False).table.rows if row.usable][::2]
    images = [Image.open(real_data / "osteosarcoma" / row.path) for row in rows]
    small = np.array([np.asarray(image.resize((256, 256), Image.Resampling.BOX)) for image in images])
    labels = [study.classes.index(row.label) for row in rows]

    def true_label(image):
        return "ok", np.eye(3)[labels[np.abs(small[:, :64, :64].astype(int) - image[:64, :64]).sum((1, 2, 3)).argmin()]]

    files, areas = [], np.zeros(3)
    for number, mpp in enumerate((1, 2, 0.8)):
        chosen = np.arange(10 * number, 10 * number + 10).reshape(2, 5)
        grid = [[np.asarray(images[index]) for index in row] for row in chosen]
        files.append(write_slide(tmp_path / f"{number}.tif", grid, mpp, crop=(4096 + 640, 1024 + 768)))
        with scanned_slides([(files[-1], None)], SCALE, true_label) as (part,):
            glass = part.scan.glass
        for (row, column), index in np.ndenumerate(chosen):
            mask = glass.tissue(small[index][: (256, 192)[row], : 160 if column == 4 else 256], 4)
            areas[labels[index]] += mask.sum() * (mask.mean() >= MIN_TISSUE)
    percent = necrosis(tiles_of(files, true_label), DEAD, LIVE, SHARP).percent
    print(f"{percent:.3f} against {100 * areas[DEAD] / areas[1:].sum():.3f}")
    assert percent == pytest.approx(100 * areas[DEAD] / areas[1:].sum(), abs=0.1)


def test_a_damaged_region_is_never_tissue_and_the_rest_is_read(tmp_path):
    path = write_slide(tmp_path / "a.tif", [[plain(DEAD), plain(LIVE), plain(DEAD)]], mpp=4)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[2]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 40)
    tiles = tiles_of([path])
    assert [tile.status for tile in tiles] == ["ok", "damaged", "ok"]
    estimate = necrosis(tiles, DEAD, LIVE, SHARP)
    assert (estimate.percent, estimate.grade) == (100, "indeterminate")


def test_the_scale_is_never_guessed_and_no_slide_counts_twice(tmp_path):
    path = write_slide(tmp_path / "a.tif", [[plain(DEAD)]], mpp=2, stated=False)
    with pytest.raises(OncoflowError, match="Give it with --mpp"):
        tiles_of([path])
    with scanned_slides([(path, 1.0)], SCALE, by_colour) as (part,):
        assert part.scan.tiles[0].area == pytest.approx(0.512**2)
    with pytest.raises(OncoflowError, match="given twice"):
        tiles_of([path, path])


def counted(dead, live, status="ok", other=0):
    probabilities = 0.4 * np.eye(3) + 0.2
    labels = [DEAD] * dead + [LIVE] * live + [OTHER] * other
    return [Tile((0, 0, 1, 1), 1, status, None if status == "refused" else probabilities[label]) for label in labels]


def test_what_decides_the_grade():
    def grade(tiles, errors=SHARP):
        return necrosis(tiles, DEAD, LIVE, errors).grade

    sure = counted(485, 15)
    assert (grade(sure), grade(counted(400, 100)), grade(counted(450, 50))) == ("good", "poor", "indeterminate")
    assert grade(counted(3, 0)) == "indeterminate"
    assert grade(sure + counted(150, 0, "uncertain")) == grade(sure + counted(99, 0, "refused")) == "indeterminate"
    assert grade(sure, 3 * np.eye(3) + 1) == "indeterminate"
    assert necrosis(counted(0, 0, other=9) + counted(1, 0, "refused"), DEAD, LIVE, SHARP) is None


def test_the_interval_holds_the_truth_under_a_biased_model():
    rng, rates = np.random.default_rng(0), np.array([[0.85, 0.1, 0.05], [0.1, 0.75, 0.15], [0.05, 0.05, 0.9]])
    covered = []
    for share in rng.uniform(0.05, 0.95, 40):
        truth = np.array([100, round(300 * share), 300 - round(300 * share)])
        other, dead, live = sum(rng.multinomial(count, row) for count, row in zip(truth, rates, strict=True))
        estimate = necrosis(
            counted(dead, live, other=other), DEAD, LIVE, np.array([rng.multinomial(60, row) for row in rates])
        )
        covered.append(estimate.low <= truth[DEAD] / 3 <= estimate.high)
        assert estimate.high - estimate.low < 55
    assert sum(covered) >= 37


def test_a_patients_tiles_that_fail_together_count_as_one():
    labels, groups = np.zeros(40, int), np.arange(40) // 10
    assert effective_confusion_matrix(labels, groups // 3, groups, 2) == [[3, 1], [0, 0]]
    assert effective_confusion_matrix(labels, (np.arange(40) % 4 == 0) * 1, groups, 2) == [[30, 10], [0, 0]]
