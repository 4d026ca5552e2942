"""Events, and lookups that see only the events before a query's time."""
