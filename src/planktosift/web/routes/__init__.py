"""The HTTP handlers: one module per screen, and `answers`, `images` and `jobs`, which the screens share."""
