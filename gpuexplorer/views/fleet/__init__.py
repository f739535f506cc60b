"""A fleet in a browser and in a notebook. views/text/fleet.py has it for a terminal."""
