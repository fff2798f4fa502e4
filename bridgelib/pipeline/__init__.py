"""All that knows of DVC, Hydra, launching processes or MLflow's tracking."""
