import pytest

import czsl_core
from tests.regions.shelf import make_shelf


@pytest.fixture(scope="session")
def model(trained):
    return czsl_core.load(trained("cams"))


@pytest.fixture(scope="session")
def shelf(tiny_data, tmp_path_factory):
    return make_shelf(tiny_data.parent, tmp_path_factory.mktemp("shelf"))
