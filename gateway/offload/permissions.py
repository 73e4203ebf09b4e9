"""What may leave the site. A stored sample finishes under the model that took it, but under today's settings."""

from collections.abc import Mapping
from typing import Literal

from gateway.model.classifier import Classifier, Running
from gateway.model.route import Route
from gateway.offload.row import Forward


class Permissions:
    """Says what the settings in force let leave. It is asked again just before each message is sent."""

    def __init__(self, pipelines: Mapping[str, Running]) -> None:
        self._pipelines = pipelines

    def bars_request(self, pipeline: str, route: Route) -> Literal["offload_off", "other_region"] | None:
        classifier = self._classifier(pipeline)
        if classifier is None or classifier.route is None:
            return "offload_off"
        if route.input.private and not classifier.settings.offload:  # the pipeline now takes another kind of input
            return "offload_off"
        return None if route.hides_all_that(classifier.masks) else "other_region"

    def allows_audit(self, pipeline: str, route: Route) -> bool:
        return not self.bars_request(pipeline, route) and self._pipelines[pipeline].classifier.settings.audit > 0

    def allows_forward(self, row: Forward, label: str) -> bool:
        if (classifier := self._classifier(row.pipeline)) is None:
            return False
        return label in (classifier.settings.alert if row.alert else classifier.settings.forward)

    def allows_attachment(self, row: Forward, route: Route) -> bool:
        """A forwarded result's sample, or an alert's picture."""
        if (classifier := self._classifier(row.pipeline)) is None:
            return False
        wanted = classifier.settings.alert_picture if row.alert else classifier.settings.forward_sample
        return wanted and route.hides_all_that(classifier.masks)

    def cloud_model_for(self, pipeline: str, route: Route) -> str | None:
        """The cloud model that the pipeline asks today, if that can answer for this route's labels."""
        classifier = self._classifier(pipeline)
        today = classifier and classifier.route
        return today.model if today and today.labels_hash == route.labels_hash else None

    def _classifier(self, pipeline: str) -> Classifier | None:
        return self._pipelines[pipeline].classifier if pipeline in self._pipelines else None
