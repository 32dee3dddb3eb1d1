"""Tables of measurements, as people save them."""
