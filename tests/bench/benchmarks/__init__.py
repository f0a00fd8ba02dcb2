"""Each module here is one benchmark. Its run(bench) returns rows for the table."""

# The back ends that rcap is measured on, as the table names them.
PATHS = {"kernel": "kernel path", "mlx5": "mlx5 path on the model"}
