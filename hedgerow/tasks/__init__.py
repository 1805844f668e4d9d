"""What is learned: data sets, their split among clients, models and local training."""
