"""What the gateway shows of itself. It reads frozen records, and changes nothing."""
