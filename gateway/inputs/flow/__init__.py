"""Network flows: captures become packets, packets become flows, and each flow is credited to a device."""
