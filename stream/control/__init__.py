"""What people tell a running deployment, and what they ask it. Plain data, without Kafka."""
