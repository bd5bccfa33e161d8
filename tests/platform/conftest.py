import pytest

from oncoflow.backends.kubeflow.settings import with_container_images
from oncoflow.study.load import load_study
from tests.platform.control_plane import STORE, control_plane


@pytest.fixture(scope="package")
def variables(minio):
    if not minio.client.bucket_exists("hospital"):
        minio.client.make_bucket("hospital")
    return minio.variables | {"ONCOFLOW_STORE": STORE}


@pytest.fixture(scope="package")
def plane(tmp_path_factory, variables):
    with control_plane(tmp_path_factory.mktemp("plane")) as running:
        running.deploy(variables, "gpu")
        yield running


@pytest.fixture
def account(plane):
    """The API as our steps see it."""
    return plane.client(plane.token("kubeflow", "oncoflow-pipeline"))


def on_cluster(name, *changes):
    return with_container_images(load_study(name, overrides=changes))
