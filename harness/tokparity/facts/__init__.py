"""What a release means. Each fact is worked out once for a model, whichever check asks first."""
