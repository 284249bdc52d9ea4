"""What is fitted on held-out photos once the weights are final. A task chooses the steps."""
