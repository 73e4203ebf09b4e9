"""Battery, heat and link, as the device and the uplink report them."""
