"""models.yaml, and what one run is asked to do."""
