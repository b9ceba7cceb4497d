"""Where the table or the records are, in each kind of file."""
