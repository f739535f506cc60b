"""The notebook widgets: state and wiring. What they show is made in `views`."""
