"""The model's versions in MLflow, the gate, and promotion. The only package that queries MLflow's database."""
