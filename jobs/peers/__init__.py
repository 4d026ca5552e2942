"""Drives other libraries, from checkouts that the user has, so that they can be timed."""
