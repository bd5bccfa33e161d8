"""An exam of ten stills and two loops of 300 frames, beside 100 single predictions. The loops are made from stills."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, UltrasoundImageStorage, UltrasoundMultiFrameImageStorage, generate_uid

from benchmarks.harness import Cost, each_seconds, row, timed
from oncoflow import load_model

FRAMES, FRAMES_PER_STILL, SCREEN = 300, 30, (800, 600)


def screen(path, shift=0):
    """A still on a scanner's screen, in colour as scanners store it."""
    canvas = Image.new("RGB", SCREEN)
    canvas.paste(Image.open(path).convert("RGB").resize((600, 500)), (80 + shift, 60))
    return canvas


def save(path, frames, is_compressed=False):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(np.asarray(frames[0]) if is_compressed else np.squeeze(np.stack(frames)), "RGB", 8)
    if is_compressed:
        buffers = [io.BytesIO() for _ in frames]
        for frame, buffer in zip(frames, buffers, strict=True):
            frame.save(buffer, "JPEG", quality=90, subsampling=1)
        dataset.PixelData, dataset.NumberOfFrames = encapsulate([one.getvalue() for one in buffers]), len(frames)
        dataset["PixelData"].is_undefined_length = True
        dataset.PhotometricInterpretation, dataset.file_meta.TransferSyntaxUID = "YBR_FULL_422", JPEGBaseline8Bit
    dataset.SOPClassUID = UltrasoundMultiFrameImageStorage if frames[1:] else UltrasoundImageStorage
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = (generate_uid(entropy_srcs=[name]) for name in "ab")
    dataset.update({"Modality": "US", "PatientID": "1", "FrameTime": 33.3, "PixelSpacing": [0.08, 0.08]})
    dataset.save_as(path, enforce_file_format=True)


def measure(setting):
    (folder := setting.scratch / "exam").mkdir(exist_ok=True)
    stills = setting.images(30)
    for number, path in enumerate(stills[:10]):
        save(folder / f"still-{number}.dcm", [screen(path)])
    for number in (1, 2):
        sweep = stills[10 * number :][:10]
        frames = [screen(sweep[index // FRAMES_PER_STILL], index % FRAMES_PER_STILL) for index in range(FRAMES)]
        save(folder / f"loop-{number}.dcm", frames, is_compressed=number == 2)
    ours = timed("oncoflow", "exam", setting.model, folder, "--out", f"{folder}-out", "--store", setting.store)
    with load_model(setting.model, setting.store) as model:
        singles = Cost(sum(each_seconds(model.predict, sorted(folder.glob("still-*")) * 10)))
        in_process = Cost(sum(each_seconds(model.exam, [folder])))
    peer = "the peer is 100 single predictions by a loaded model"
    yield row(f"`exam` with its report and DICOM objects; {peer}", ours, singles, "1 times, 1 GB")
    yield row("The same exam by a loaded model", in_process, singles, "1 times")
