"""Tests of the contract that every model must keep, whether built in or a user's."""
