import pytest
from hypothesis import settings

import gateway  # noqa: F401  (turns ONNX Runtime's telemetry off)
from rig.models import save_door_bundles
from rig.site import Site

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
    save_door_bundles(tmp_path)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with stand-ins for the two models that `teach` would download."""
    from rig.image_text import save_backbone, save_image_text_model  # torch is slow to import

    folder = tmp_path_factory.mktemp("models")
    save_image_text_model(folder / "siglip")
    save_backbone(folder / "backbone")
    return folder
