"""What a job runs on: devices, threads, memory and random numbers."""
