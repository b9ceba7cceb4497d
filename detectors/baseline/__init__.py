"""What is normal for a channel. Every detector starts from it, and every lasting fault is judged against it."""
