"""burstsr: the `burstsr` command, and under it the library `burstsr_cli.engine`."""

__version__ = "0.1.0"
