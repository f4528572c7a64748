"""Finding what makes training rows depend on each other: copies, repeated entities and time order."""
