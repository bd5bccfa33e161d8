import shutil

import pytest

from oncoflow.store import open_store


@pytest.fixture
def copied(run, tmp_path):
    """A store with the shared run's records and no traffic, which a test may change."""
    return open_store(
        str(shutil.copytree(run.store, tmp_path / "store", ignore=shutil.ignore_patterns("work", "predictions")))
    )
