"""Getting a release onto this machine: from the hub, by URL, or through a converter."""
