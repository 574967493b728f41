"""The stages that run rows through a model: `embed` and `classify`. Start with `model_stage`."""
