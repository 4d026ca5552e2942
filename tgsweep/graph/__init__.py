"""Events, and lookups into them that stop short of a query's time."""
