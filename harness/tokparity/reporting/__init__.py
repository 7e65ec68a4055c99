"""Every output, made from a report alone."""
