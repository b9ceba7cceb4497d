"""What number or time each cell stands for."""
