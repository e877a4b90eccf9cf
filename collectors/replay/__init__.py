"""Saving launches, and running them again without their program."""
