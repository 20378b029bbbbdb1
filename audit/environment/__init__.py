"""Finding the interpreter of another environment, and talking to a child process in it."""
