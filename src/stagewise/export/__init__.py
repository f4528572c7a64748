"""Our models, written in other programs' formats."""
