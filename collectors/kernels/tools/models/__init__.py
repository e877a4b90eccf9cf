"""What the tools work out from addresses, in numpy alone."""
