import pytest
from hypothesis import settings

import gateway  # noqa: F401  (turns ONNX Runtime's telemetry off)
from tests.models import colour_bundle, large_bundle
from tests.rig import Site

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture
def broker(site):
    return site.broker()


@pytest.fixture
def probe(site, broker):
    return site.probe(broker)


@pytest.fixture
def bundles(tmp_path):
    """The two bundles that `tests.models.DOOR` names."""
    colour_bundle("small").save(tmp_path / "small.bundle")
    large_bundle().save(tmp_path / "large.bundle")
