"""Tables from files as people save them."""
