"""What every page must pass."""

import os
from pathlib import Path

import pytest

AXE = Path(__file__).parents[2] / ".tools/node_modules/axe-core/axe.min.js"


def serious_violations(page):
    """What axe-core finds on the page as it is now."""
    if not AXE.is_file():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("axe-core is not installed")
    page.evaluate(AXE.read_text())
    violations = page.evaluate("axe.run()")["violations"]
    return [
        (found["id"], found["nodes"][0]["html"]) for found in violations if found["impact"] in ("serious", "critical")
    ]


def overflows_a4(page):
    """Whether anything is wider than the printable part of a sheet, 182 mm."""
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})
    return page.evaluate("document.documentElement.scrollWidth") > 688
