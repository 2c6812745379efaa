"""What burstsr keeps on disk: its config, its model files, and the outputs of its jobs."""
