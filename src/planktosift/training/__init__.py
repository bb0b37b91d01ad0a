"""Networks, losses, outlier generators and the trainer. `batches`, `outliers` and `pseudo_labels` need no torch."""
