import pytest

from tests.whatif.workloads.partitions.cases import write_folder


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("awkward"))
