"""The level above alerts: whether the deployment needs a person, and where they should look."""
