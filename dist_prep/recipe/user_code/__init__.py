"""Loading the user's functions, and knowing when they have changed."""
