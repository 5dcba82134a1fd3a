"""`composite benchmark`: several methods, each on several draws of shots."""
