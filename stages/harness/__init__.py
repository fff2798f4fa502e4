"""What connects a stage to Hydra, DVC and MLflow."""
