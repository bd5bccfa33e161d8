import pytest

from tests.pacs.support import Orthanc


@pytest.fixture
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as server:
        yield server
