"""Reading other tools' output and saved runs, and writing tables for other tools."""
