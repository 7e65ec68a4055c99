"""Whether the model itself writes its stop token: judged from a few rows of its weights, or by running it."""
