"""The rules of the strict protocol, and of DyGLib's."""
