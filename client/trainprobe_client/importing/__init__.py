"""Import runs from TensorBoard, MLflow and W&B."""
