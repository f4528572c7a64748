"""Other libraries' model files, read into ours."""
