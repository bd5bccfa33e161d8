"""Arguments and options that several commands share.

A study is the configuration of a run, and a bundle is an exported model.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyName = Annotated[str, Argument(metavar="STUDY", help="A shipped study's name, or a YAML file.")]
ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL", help="A study's name (its champion), name@version, a bundle's folder or address, or an export."
    ),
]
Files = Annotated[list[Path], Argument(metavar="FILE...", help="PNG, JPEG, TIFF, BMP or DICOM files.")]
StoreAddress = Annotated[
    str, Option("--store", envvar="ONCOFLOW_STORE", metavar="DIR|s3://", help="Where models and splits are kept.")
]
DataOption = Annotated[
    list[str] | None,
    Option(
        "--data",
        metavar="[NAME=]SRC",
        help="A folder, archive, label sheet, https:// or s3:// address. Repeat it as NAME=SRC for several sources.",
    ),
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY.PATH=VALUE", help="Change a setting of the study. Repeatable.")
]
Host = Annotated[str, Option("--host", metavar="KFP_URL", help="The Kubeflow Pipelines server.")]
OptionalHost = Annotated[
    str | None, Option("--host", metavar="KFP_URL", help="Run on this Kubeflow Pipelines server, not on this machine.")
]
MmPerPixel = Annotated[
    float | None, Option("--mm-per-pixel", metavar="MM", help="The size of a pixel, for images that state none.")
]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The folder for the results.")]
MonitorFlag = Annotated[
    bool, Option("--monitor", help="The pipeline that monitors the study's champion, in its place.")
]
Reason = Annotated[str, Option(help="Why, for the record.")]
Person = Annotated[str | None, Option(metavar="NAME", help="Who acts. [default: your login name]")]
