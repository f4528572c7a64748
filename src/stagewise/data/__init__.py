"""Tables in: columns, encodings, the schema and binning."""
