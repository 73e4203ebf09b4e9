"""A stored sample finishes under the model that took it, but leaves the site only as today's settings allow."""

from collections.abc import Mapping
from typing import Literal

from gateway.model.route import Route
from gateway.policy.governor import Steered


class Consent:
    """A pipeline that has been removed has no say, and its samples finish as they began."""

    def __init__(self, pipelines: Mapping[str, Steered]) -> None:
        self._pipelines = pipelines

    def bars_request(self, pipeline: str, route: Route) -> Literal["offload_off", "other_region"] | None:
        if pipeline not in self._pipelines:
            return None
        if self._pipelines[pipeline].classifier.route is None:
            return "offload_off"
        return None if self._is_in_region(pipeline, route) else "other_region"

    def lets_forward_sample(self, pipeline: str, route: Route) -> bool:
        if pipeline not in self._pipelines:
            return True
        return self._pipelines[pipeline].classifier.settings.forward_sample and self._is_in_region(pipeline, route)

    def _is_in_region(self, pipeline: str, route: Route) -> bool:
        return self._pipelines[pipeline].classifier.settings.region in (None, route.region)
