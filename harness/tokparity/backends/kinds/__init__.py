"""Each engine has one module here, with its `KIND` and the adapter that runs in a worker."""
