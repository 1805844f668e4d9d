"""The readers behind `data.name`. They know nothing of tensors."""
