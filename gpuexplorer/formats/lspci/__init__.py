"""Reading lspci."""
