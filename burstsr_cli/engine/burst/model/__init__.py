"""The burst network, and what makes it or a user's own ready to run."""
