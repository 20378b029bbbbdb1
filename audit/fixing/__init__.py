"""`audit fix`. The folder cannot be named fix, which is the public function."""
