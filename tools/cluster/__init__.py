"""Two hosts on one machine, for the tests and the benchmark of several machines."""
