"""Works out a file's shape and the role of each column."""
