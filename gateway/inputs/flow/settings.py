"""Settings for flow pipelines."""

from ipaddress import IPv4Network, IPv6Network, ip_network

from pydantic import Field, IPvAnyAddress, IPvAnyNetwork

from gateway.settings.input import InputSettings
from gateway.settings.table import LocalPath

PRIVATE_NETWORKS: tuple[IPv4Network | IPv6Network, ...] = tuple(
    map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "fc00::/7", "fe80::/10"))
)


class FlowSettings(InputSettings):
    samples_name = "flows"
    pushable = frozenset({"local_networks", "routers", "flow_results", "flow_wait_s", "max_flows", "max_devices"})
    keeps_reader = frozenset({"topics", "flow_results"})

    # Sources in place of the pipeline's topics.
    interface: str | None = Field(None, min_length=1)
    capture: LocalPath | None = None

    local_networks: tuple[IPvAnyNetwork, ...] = Field(PRIVATE_NETWORKS, min_length=1)
    routers: tuple[IPvAnyAddress, ...] = ()

    flow_results: bool = True
    flow_wait_s: float = Field(10, gt=0, le=100)
    max_flows: int = Field(65_536, ge=16)
    max_devices: int = Field(20_000, ge=1)
