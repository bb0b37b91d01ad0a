from champions import promote_model  # noqa: F401
