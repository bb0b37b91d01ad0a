"""Network architectures, and the factory that builds them from a `NetworkConfig`."""
