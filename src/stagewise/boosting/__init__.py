"""The stagewise loop, its step rule, and when it stops."""
