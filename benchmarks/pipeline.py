"""`oncoflow run`, from an empty store and again, against one plain fit of ConvNeXt-T."""

import shutil

from benchmarks.harness import Cost, row, timed

EPOCHS = 8


def measure(setting):
    timed("oncoflow", "weights", "busi", "--store", setting.scratch / "weights")
    for study, data in (("demo", []), ("busi", ["--data", setting.busi])):
        shutil.rmtree(folder := setting.scratch / study, ignore_errors=True)
        command = ["oncoflow", "run", study, *data, "--out", folder / "out", "--store", folder / "store"]
        cold = timed(*command)
        if study == "busi":
            yield row(f"`run busi`, empty store; the peer is one epoch × {EPOCHS}", cold, plain_fit(setting), "2 times")
        else:
            yield row("`run demo`, empty store", cold)
        yield row(f"`run {study}` again", timed(*command))


def plain_fit(setting):
    cost = timed("benchmarks.peers.timm_loop", "convnext_tiny.fb_in22k_ft_in1k", *setting.images(624))
    return Cost(EPOCHS * float(cost.output.split()[-1]), cost.gigabytes)
