"""Models from elsewhere become the graphs of a bundle. Only `torch_rung` and `timm_model` need torch."""
