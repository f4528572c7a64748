"""What a round fits to the derivatives of the loss."""
