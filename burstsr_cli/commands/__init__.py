"""One module per subcommand: parse, call the engine, print.

The engine's heavy modules are imported inside each command, so that help and completion start fast.
"""
