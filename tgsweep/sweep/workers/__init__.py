"""Ray actors that hold data and run jobs, and their scheduling."""
