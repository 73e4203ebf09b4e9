"""A broker, a gateway, a worker and a camera on one machine, with no set-up. `stage.py` puts them together."""

from pathlib import Path

ASSETS = Path(__file__).with_name("assets")
EDGE_BUNDLE = ASSETS / "fashion-edge.bundle"
CLOUD_BUNDLE = ASSETS / "fashion-cloud.bundle"
IMAGES = ASSETS / "images.zip"
CLIPS = Path(__file__).with_name("clips")
