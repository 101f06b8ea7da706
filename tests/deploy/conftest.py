import itertools

import pytest
from clusters import NODES, Clusters, Namespace

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def clusters():
    with Clusters() as clusters:
        clusters.start()
        yield clusters


@pytest.fixture
def spaces(clusters):
    """One new namespace in each cluster. Their names differ."""
    spaces = [Namespace(clusters, context, f"test-{next(NUMBERS)}") for context in NODES]
    yield spaces
    for space in spaces:
        space.kubectl("delete", "namespace", space.name, "--wait=false")
